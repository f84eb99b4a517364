package doctor

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/store"
)

const (
	probeName = "cudaguard-probe"

	// The probe asks for both. The trial's quota leaves room for the first, but not for the second.
	smallBytes = 16 << 20
	largeBytes = 256 << 20
)

var probeArgs = []string{strconv.Itoa(smallBytes), strconv.Itoa(largeBytes)}

// probeOutcome is what the probe prints.
type probeOutcome struct {
	TotalBytes  uint64   `json:"total_bytes"`
	Addresses   []uint64 `json:"addresses"`
	OutOfMemory bool     `json:"out_of_memory"`
	Error       string   `json:"error"`
}

// findProbe looks where the packages put it, where make and go install do, and on the PATH.
func (e *examination) findProbe() string {
	bin := filepath.Dir(e.Self)
	for _, place := range []string{filepath.Join(bin, "..", "libexec", "cudaguard", probeName), filepath.Join(bin, probeName), probeName} {
		if path, err := exec.LookPath(place); err == nil {
			return path
		}
	}
	return ""
}

func (e *examination) checkWithProbe() {
	probe := e.findProbe()
	var contextBytes uint64
	var intercepted bool
	switch obstacle := e.obstacle(); {
	case obstacle != "":
		e.skip("interception", obstacle, "")
	case probe == "":
		e.skip("interception", probeName+" is not installed, so it and quotas are not tried",
			"install one of cudaguard's packages, which have it, or run `make probe` in a checkout")
	default:
		contextBytes, intercepted = e.checkInterception(probe)
	}
	if !intercepted {
		e.skip("quota", "interception has not been shown", "")
		return
	}
	e.checkQuota(probe, contextBytes+largeBytes/2)
}

// checkInterception runs the probe with no quota, which also shows that the card has room for its requests.
func (e *examination) checkInterception(probe string) (contextBytes uint64, ok bool) {
	const name = "interception"
	var outcome probeOutcome
	said, seen := e.try(name, probe, probeArgs...)
	switch readable := said.decode(&outcome); {
	case outcome.OutOfMemory:
		e.skip(name, "the card is too full for a context and "+text.Size(smallBytes+largeBytes), "choose another with CUDA_VISIBLE_DEVICES")
		return 0, false
	case !readable || said.err != nil || len(outcome.Addresses) != len(probeArgs):
		fix := fixBug
		if alone := run(nil, probe, probeArgs...); alone.err != nil {
			fix = "it fails without the library too; check the card's compute mode with `nvidia-smi -q`, and that " + probe + " is for this machine"
		}
		e.fail(name, "the probe failed: "+cmp.Or(outcome.Error, said.complaint()), fix)
		return 0, false
	}
	for i, bytes := range []uint64{smallBytes, largeBytes} {
		same := func(found event) bool { return found.Address == outcome.Addresses[i] && found.Bytes == bytes }
		if !seen.has(store.Alloc, store.Driver, same) || !seen.has(store.Free, store.Driver, same) {
			e.fail(name, fmt.Sprintf("the probe's block of %s at %#x is not in the record", text.Size(bytes), outcome.Addresses[i]),
				"try without the other libraries in LD_PRELOAD; if there are none, "+fixBug)
			return 0, false
		}
	}
	context := "its context's size is unknown"
	for _, found := range seen.events {
		if found.Op == store.Overhead && found.Bytes != store.Unknown && found.Bytes > contextBytes {
			contextBytes, context = found.Bytes, "its context took "+text.Size(found.Bytes)
		}
	}
	e.ok(name, "the record has the probe's allocations and frees, by address and size; %s", context)
	return contextBytes, true
}

// checkQuota goes the user's own way, by exec and dump, so it tries the controller too.
func (e *examination) checkQuota(probe string, limit uint64) {
	variables := []string{"CUDAGUARD_DIR=" + e.scratch, "CUDAGUARD_STORE=" + filepath.Join(e.scratch, "store")}
	// The verdict of a trial is not for a pod's termination log.
	args := []string{"exec", "--quota", strconv.FormatUint(limit, 10), "--termination-log", "", probe}
	var outcome probeOutcome
	switch said := run(variables, e.Self, append(args, probeArgs...)...); {
	case !said.decode(&outcome):
		e.fail("quota", "the probe did not run under exec: "+said.complaint(), fixBug)
		return
	case len(outcome.Addresses) != 1 || !outcome.OutOfMemory || outcome.TotalBytes != limit:
		e.fail("quota", fmt.Sprintf("under a quota of %s the probe saw a card of %s, and was granted %s where 1 was due",
			text.Size(limit), text.Size(outcome.TotalBytes), text.Plural(len(outcome.Addresses), "request")), fixBug)
		return
	}
	e.ok("quota", "under a quota of %s the probe was granted %s, and refused %s that it had without one",
		text.Size(limit), text.Size(smallBytes), text.Size(largeBytes))

	var document struct {
		Failure   struct{ Bytes uint64 }
		Diagnosis struct{ Cause string }
	}
	switch said := run(variables, e.Self, "dump", "--json"); {
	case json.Unmarshal([]byte(said.stdout), &document) != nil:
		e.fail("diagnosis", "the probe's run cannot be read: "+said.complaint(), fixBug)
	case document.Failure.Bytes != largeBytes || document.Diagnosis.Cause != "quota":
		e.fail("diagnosis", fmt.Sprintf("dump gives the refusal as a failure of %s, with the cause %q",
			text.Size(document.Failure.Bytes), document.Diagnosis.Cause), fixBug)
	default:
		e.ok("diagnosis", "exec stored that run, and dump blames the quota")
	}
}
