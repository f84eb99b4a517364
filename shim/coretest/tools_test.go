//go:build tools

package coretest

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/cgo/build"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

// systemLibrary returns the path of a library that the C compiler can find.
func systemLibrary(t *testing.T, name string) string {
	path := strings.TrimSpace(string(must(exec.Command(cmp.Or(os.Getenv("CC"), "cc"), "-print-file-name="+name).Output())))
	if !filepath.IsAbs(path) {
		t.Fatalf("%s is not installed: see scripts/packages.txt", name)
	}
	return path
}

func TestBesideOtherAllocators(t *testing.T) {
	program := rig.Compile(t, source("beside.c"))
	for _, name := range []string{"libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libasan.so"} {
		other := systemLibrary(t, name)
		for place, order := range map[string][]string{"first": {other, library()}, "second": {library(), other}} {
			t.Run(name+" "+place, func(t *testing.T) {
				m := newMachine(t)
				m.Setenv("ASAN_OPTIONS", "detect_leaks=0")
				converse(t, m, preloaded(m, order, program, "count_and_refuse"))
			})
		}
	}
}

func TestInAProgramBuiltWithAddressSanitizer(t *testing.T) {
	m := newMachine(t)
	m.Setenv("ASAN_OPTIONS", "detect_leaks=0")
	converse(t, m, preloaded(m, nil, rig.Compile(t, source("beside.c"), "-fsanitize=address"), "count_and_refuse"))
}

func TestUnderDebuggers(t *testing.T) {
	program := rig.Compile(t, source("beside.c"))
	for _, wrapper := range [][]string{
		{"strace", "-f", "-o", os.DevNull},
		{"gdb", "-nx", "-batch-silent", "-return-child-result", "-ex", "run", "--args"},
	} {
		t.Run(wrapper[0], func(t *testing.T) {
			m := newMachine(t)
			converse(t, m, preloaded(m, nil, wrapper[0], slices.Concat(wrapper[1:], []string{program, "count_and_refuse"})...))
		})
	}
}

// Each script runs in mount and user namespaces of its own, ahead of the job.
func TestTheJobGoesOnWhateverItsDisk(t *testing.T) {
	const readOnly = `for dir in "$CUDAGUARD_DIR" /dev/shm; do mount -t tmpfs -o ro none "$dir"; done`
	for name, c := range map[string]struct{ script, warning string }{
		"too small for a segment":  {`mount -t tmpfs -o size=256k none "$CUDAGUARD_DIR"`, "cannot make a record in"},
		"full as the record grows": {`mount -t tmpfs -o size=2m none "$CUDAGUARD_DIR"`, "cannot grow (No space left on device)"},
		"read-only folder": {
			`mount -t tmpfs -o ro none "$CUDAGUARD_DIR"; mount -t tmpfs none /dev/shm`,
			"(Read-only file system), so the record goes to /dev/shm/cudaguard-",
		},
		"nothing writable": {readOnly + `; exec 6<>"$SIMGPU_STATE"; SIMGPU_STATE=/proc/self/fd/6; mount -t tmpfs -o ro none /tmp`, "no folder can be written"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			m.Setenv("WARNING", c.warning)
			// The script may hide the folders that the files are in, so they are opened first.
			script := `exec 7<"$0" 8<"$1" 9<"$LD_LIBRARY_PATH"; ` + c.script +
				`; LD_LIBRARY_PATH=/proc/self/fd/9 LD_PRELOAD=/proc/self/fd/8 exec /proc/self/fd/7 hold_to_the_quota_whatever_the_folder`
			converse(t, m, m.Command("unshare", "-Urm", "sh", "-ec", script, rig.Compile(t, source("faults.c")), library()))
		})
	}
}

func sanitized(t *testing.T, sanitizers, runtime string) []string {
	path := filepath.Join(t.TempDir(), "libcudaguard.so")
	if err := build.FromSources(path, "-O1", "-g", "-fsanitize="+sanitizers, "-fno-sanitize-recover=all"); err != nil {
		t.Fatal(err)
	}
	return []string{systemLibrary(t, runtime), path}
}

func TestCleanUnderAddressAndUndefinedSanitizers(t *testing.T) {
	libraries := sanitized(t, "address,undefined", "libasan.so")
	checkStacksUnder(t, libraries)
	for _, file := range []string{"accounting.c", "streams.c", "quotas.c"} {
		program := rig.Compile(t, source(file))
		for _, name := range casesIn(file) {
			t.Run(name, func(t *testing.T) {
				m := newMachine(t)
				m.Setenv("ASAN_OPTIONS", "detect_leaks=0")
				converse(t, m, preloaded(m, libraries, program, name))
			})
		}
	}
}

func TestCleanUnderThreadSanitizer(t *testing.T) {
	libraries := sanitized(t, "thread", "libtsan.so")
	checkStacksUnder(t, libraries)
	m := rig.New(t)
	m.Setenv("CUDAGUARD_QUOTA", "400MiB")
	m.Setenv("CUDAGUARD_ON_QUOTA", "warn")
	// The sanitizer needs the address space laid out as it expects.
	job := m.Command("setarch", "-R", "env", "LD_PRELOAD="+strings.Join(libraries, ":"),
		rig.Compile(t, source("model.c"), "-fsanitize=thread"), "1", "3000", filepath.Join(m.Dir, "log"))
	if result := m.Finish(job); result.Code != 0 || strings.Contains(result.Stderr, "Sanitizer") {
		t.Errorf("status %d\n%s", result.Code, result.Stderr)
	}
	live, sums := readLedger(m)
	readLog(filepath.Join(m.Dir, "log")).checkStreams(t, live, sums)
}

// checkStacksUnder runs the programs that walk every kind of stack, unload libraries and name phases.
func checkStacksUnder(t *testing.T, libraries []string) {
	stacks := filepath.Join(rig.Root(), "testdata", "stacks")
	plugin := rig.Compile(t, filepath.Join(stacks, "plugin.c"), rig.Library, "-O1", "-DFRAME_BYTES=256", "-DLIE")
	for _, file := range []string{"unwind.c", "reload.c", "marks.c"} {
		m := rig.New(t)
		m.Setenv("ASAN_OPTIONS", "detect_leaks=0")
		m.Setenv("TSAN_OPTIONS", "report_signal_unsafe=0") // one of them calls CUDA from a handler
		m.Output("setarch", "-R", "env", "LD_PRELOAD="+strings.Join(libraries, ":"),
			rig.Compile(t, filepath.Join(stacks, file), "-O2"), plugin, plugin)
	}
}
