package doctor

import (
	"cmp"
	_ "embed"
	"fmt"
	"io/fs"
	"os/exec"
	"slices"
	"strings"

	"github.com/cudaguard/cudaguard/cgo"
	"github.com/cudaguard/cudaguard/shim"
	"github.com/cudaguard/cudaguard/store"
)

// The versions of CPython 3 whose frames the library reads. A test holds them to its table.
const oldestPython, newestPython = 8, 14

//go:embed trial.py
var trialScript string

// pythonTrial is what trial.py printed, and what the library saw meanwhile.
type pythonTrial struct {
	Implementation string
	Version        string
	Minor          int
	Released       bool
	FreeThreaded   bool `json:"free_threaded"`
	Exports        bool
	DriverLine     int  `json:"driver_line"`
	DriverResult   *int `json:"driver_result"`

	HasTorch      bool `json:"has_torch"`
	Torch, CUDA   string
	Symbols       []string
	TensorLine    int    `json:"tensor_line"`
	TensorAddress uint64 `json:"tensor_address"`
	BackwardLine  int    `json:"backward_line"`
	FailedBytes   uint64 `json:"failed_bytes"`
	Finished      bool

	path    string
	said    output
	seen    record
	untried string // why nothing was allocated, or ""
}

func (e *examination) checkPython() {
	path, err := exec.LookPath(cmp.Or(e.Python, "python"))
	if err != nil && e.Python == "" {
		path, err = exec.LookPath("python3")
	}
	switch {
	case err != nil && e.Python == "":
		e.skip("python", "there is none on the PATH", "if your jobs use one, name it with --python")
		return
	case err != nil:
		e.fail("python", fmt.Sprintf("%s is not a program", e.Python), "give --python the interpreter itself, such as .venv/bin/python")
		return
	}

	trial := pythonTrial{path: path, untried: e.obstacle()}
	// With -c, modules in the current folder would come before the standard library's.
	args := []string{"-c", "import sys; sys.path[:] = filter(None, sys.path); exec(compile(sys.argv.pop(), 'trial.py', 'exec'))"}
	if trial.untried == "" {
		trial.said, trial.seen = e.try("python", path, slices.Concat(args, []string{"card"}, torchHooks(), []string{trialScript})...)
	} else {
		trial.said = run(nil, path, slices.Concat(args, []string{"none"}, torchHooks(), []string{trialScript})...)
	}
	if !trial.said.decode(&trial) {
		e.fail("python", path+" did not run the trial: "+trial.said.complaint(), "name a Python 3 that has ctypes with --python")
		return
	}
	e.checkStacks(&trial)
	e.checkTorch(&trial)
}

// torchHooks lists the C++ functions that the library stands in front of.
func torchHooks() []string {
	exports, _ := fs.ReadFile(shim.Sources, "exports.txt") // it is embedded
	return slices.DeleteFunc(strings.Fields(string(exports)), func(name string) bool { return !strings.HasPrefix(name, "_ZN") })
}

// unreadable says why the library would not read this interpreter's frames, or is "".
func (t *pythonTrial) unreadable() string {
	switch {
	case t.Implementation != "CPython":
		return "it is not CPython"
	case t.Minor < oldestPython || t.Minor > newestPython || !t.Released:
		return "the library does not know this version"
	case t.FreeThreaded:
		return "it is a free-threaded build"
	case !t.Exports:
		return "it does not export CPython's functions"
	}
	return ""
}

func atLine(line int) func(event) bool {
	return func(e event) bool {
		return e.hasFrame(cgo.PythonFrame, func(frame cgo.Frame) bool { return frame.File == "trial.py" && frame.Line == line })
	}
}

func (e *examination) checkStacks(t *pythonTrial) {
	const name = "python"
	who := fmt.Sprintf("%s %s, %s", t.Implementation, t.Version, t.path)
	untried := t.untried
	if t.DriverResult != nil && *t.DriverResult != 0 {
		untried = fmt.Sprintf("the driver gave it error %d", *t.DriverResult)
	}
	switch {
	case t.seen.has(store.Alloc, store.Driver, atLine(t.DriverLine)):
		e.ok(name, "%s: an allocation was traced to its line", who)
	case t.unreadable() != "":
		e.warn(name, fmt.Sprintf("%s: stacks will be native only, as %s", who, t.unreadable()),
			fmt.Sprintf("for Python's lines, use an ordinary build of CPython 3.%d to 3.%d", oldestPython, newestPython))
	case untried != "":
		e.skip(name, fmt.Sprintf("%s: its stacks should attach, but %s", who, untried), "")
	case t.DriverResult == nil:
		e.fail(name, who+": the trial failed: "+t.said.complaint(), fixBug)
	case len(t.seen.events) == 0:
		e.fail(name, who+": the library saw nothing of it",
			"check that this is no wrapper that clears LD_PRELOAD, and has neither setuid nor capabilities, which make the loader ignore it")
	default:
		e.fail(name, who+": an allocation was not traced to its line", fixBug)
	}
}

func (e *examination) checkTorch(t *pythonTrial) {
	const name = "pytorch"
	switch {
	case !t.HasTorch:
		e.skip(name, "this interpreter does not have it", "if your jobs use another, name it with --python")
		return
	case t.Torch == "":
		e.fail(name, "it cannot be imported: "+t.said.complaint(),
			"see whether `"+t.path+" -c 'import torch'` fails too; if it does not, "+fixBug)
		return
	case t.CUDA == "":
		e.warn(name, t.Torch+" was built without CUDA, so it will put nothing on an NVIDIA card", "install a CUDA build of PyTorch")
		return
	case t.untried == "" && !t.Finished:
		e.fail(name, t.Torch+" could not use the card: "+t.said.complaint(),
			"see whether `"+t.path+" -c 'import torch; torch.ones(1).cuda().sin()'` fails too; if it does not, "+fixBug)
		return
	}
	e.ok(name, "%s, for CUDA %s", t.Torch, t.CUDA)
	for _, feature := range t.features() {
		hooked := slices.ContainsFunc(t.Symbols, func(symbol string) bool { return strings.Contains(symbol, feature.function) })
		switch {
		case feature.worked:
			e.ok(feature.name, "%s", feature.proof)
		case t.untried == "" || (feature.function != "" && !hooked):
			e.warn(feature.name, feature.loss, feature.fix)
		case feature.function == "":
			e.skip(feature.name, t.untried, "")
		default:
			e.skip(feature.name, fmt.Sprintf("PyTorch has the function that the library hooks, but %s", t.untried), "")
		}
	}
}

// A feature is something that the library adds to the record of a PyTorch job.
type feature struct {
	name      string
	function  string // in the name of the symbol that it needs
	worked    bool
	proof     string
	loss, fix string
}

func (t *pythonTrial) features() []feature {
	const fixVersion = "use a version that docs/pytorch.md lists, or report this one"
	// With no Python frames there is no line to find.
	lineless := t.unreadable() != ""
	fromDriver := t.seen.facts.Get("tensors") == "driver"
	tensor := func(e event) bool { return e.Address == t.TensorAddress && (lineless || atLine(t.TensorLine)(e)) }
	backward := func(e event) bool {
		return e.Flags&store.InBackward != 0 && (lineless || atLine(t.BackwardLine)(e))
	}
	phase := func(e event) bool {
		return e.hasFrame(cgo.LabelFrame, func(frame cgo.Frame) bool { return frame.Function == "doctor" })
	}
	failures := feature{
		"failures", "reportOutOfMemory", t.seen.has(store.Failure, store.Tensor, func(e event) bool { return e.Bytes == t.FailedBytes }),
		"an out-of-memory error was recorded, with its size",
		"PyTorch's own out-of-memory errors will be seen only where the driver fails too", fixVersion,
	}
	if fromDriver {
		failures.fix = "none is needed while PYTORCH_CUDA_ALLOC_CONF or PYTORCH_NO_CUDA_MEMORY_CACHING sends each tensor to the driver"
	}
	return []feature{
		{"tensors", "reportMemoryUsage", t.seen.has(store.Alloc, store.Tensor, tensor),
			"a tensor was recorded at its address", "reports will show the allocator's blocks, but not the tensors in them", fixVersion},
		{"backward", "Engine7execute", t.seen.has(store.Alloc, store.Tensor, backward),
			"a gradient was traced to the call of backward()", "what a backward pass allocates will not be traced to the call that began it", fixVersion},
		failures,
		{"phases", "", t.seen.has(store.Enter, store.Driver, phase),
			"an NVTX range was recorded", "NVTX ranges will not show as phases", "use cudaguard_mark instead, as docs/marks.md shows"},
	}
}
