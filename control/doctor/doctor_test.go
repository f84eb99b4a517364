package doctor

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/shim"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

// newMachine has nothing on its PATH but what builds the library, so no probe and no Python.
func newMachine(t *testing.T) *rig.Machine {
	m := rig.New(t, 1024, 2048)
	m.Output(rig.Binary(t), "shim")
	m.Setenv("PATH", t.TempDir())
	return m
}

// examine runs the verb, and holds it to what is promised of every outcome.
func examine(t *testing.T, m *rig.Machine, args ...string) map[string]Check {
	t.Helper()
	result := m.Run(rig.Binary(t), append([]string{"doctor", "--json"}, args...)...)
	var document struct{ Checks []Check }
	if err := json.Unmarshal([]byte(result.Stdout), &document); err != nil {
		t.Fatalf("%v in %+v", err, result)
	}
	checks := map[string]Check{}
	status := 0
	for _, check := range document.Checks {
		checks[check.Name] = check
		if check.Status == Failure {
			status = 1
		}
		if (check.Status == Failure || check.Status == Warning) && check.Fix == "" {
			t.Errorf("%+v does not say what to do", check)
		}
	}
	if result.Code != status {
		t.Errorf("exit status %d after %+v", result.Code, checks)
	}
	for _, dir := range []string{m.Store, m.Segments, m.Dir} {
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			t.Errorf("it left %v in %s", left, dir)
		}
	}
	return checks
}

func expect(t *testing.T, checks map[string]Check, name string, status Status, words string) {
	t.Helper()
	if check := checks[name]; check.Status != status || !strings.Contains(check.Finding+" "+check.Fix, words) {
		t.Errorf("%s is %+v, want %s with %q", name, check, status, words)
	}
}

func install(t *testing.T, program, as string) {
	t.Helper()
	if err := os.Symlink(program, as); err != nil {
		t.Fatal(err)
	}
}

// withProbe installs a probe in C, since the real one needs NVIDIA's headers. The packages' tests run that.
func withProbe(t *testing.T, m *rig.Machine, flags ...string) {
	probe := rig.Compile(t, "testdata/probe.c", append(flags, rig.NoRuntime)...)
	install(t, probe, filepath.Join(m.Getenv("PATH"), probeName))
}

func TestAHealthyMachine(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	withProbe(t, m)
	m.Setenv("CUDAGUARD_QUOTA", "1MiB") // which must not reach the trials
	checks := examine(t, m)
	expect(t, checks, "driver", OK, "CUDA 12.9, 2 cards")
	expect(t, checks, "card 1", OK, "free of 2.0 GiB")
	expect(t, checks, "preload", OK, "")
	expect(t, checks, "store", OK, m.Store)
	expect(t, checks, "limits", OK, "CUDAGUARD_QUOTA=1MiB")
	expect(t, checks, "interception", OK, "300 MiB")
	expect(t, checks, "quota", OK, "refused 256 MiB")
	expect(t, checks, "diagnosis", OK, "")
	expect(t, checks, "python", Skipped, "--python")
}

func TestWhatIsWrongIsNamed(t *testing.T) {
	cases := map[string]struct {
		spoil       func(t *testing.T, m *rig.Machine)
		name, words string
		status      Status
	}{
		"no probe":  {func(*testing.T, *rig.Machine) {}, "interception", "make probe", Skipped},
		"no driver": {set("LD_LIBRARY_PATH", ""), "driver", "libcuda.so.1", Failure},
		"no card":   {set("CUDA_VISIBLE_DEVICES", "7"), "driver", `CUDA_VISIBLE_DEVICES="7"`, Failure},
		"stub":      {driverThatGives(34), "driver", "stubs", Failure},
		"new error": {driverThatGives(777), "driver", "error 777", Failure},
		"no NVML":   {driverThatGives(0), "nvml", "NVIDIA_DRIVER_CAPABILITIES", Warning},
		"store":     {set("CUDAGUARD_STORE", "/dev/null/runs"), "store", "not a directory", Failure},
		"segments":  {set("CUDAGUARD_DIR", "/dev/null/segments"), "segments", "/dev/null", Warning},
		"limit":     {set("CUDAGUARD_QUOTA", "lots"), "limits", "CUDAGUARD_QUOTA", Failure},
		"full card": {func(t *testing.T, m *rig.Machine) {
			withProbe(t, m)
			m.Setenv("SIMGPU_MIB", "400")
		}, "interception", "too full", Skipped},
		"a block that the library did not see": {func(t *testing.T, m *rig.Machine) {
			withProbe(t, m, "-DADDRESS_ERROR=512")
		}, "interception", "not in the record", Failure},
		"a quota that does not hold": {func(t *testing.T, m *rig.Machine) {
			withProbe(t, m, "-DLIFT_QUOTA")
		}, "quota", "granted 2 requests", Failure},
	}
	for title, c := range cases {
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			c.spoil(t, m)
			expect(t, examine(t, m), c.name, c.status, c.words)
		})
	}
}

func set(variable, value string) func(*testing.T, *rig.Machine) {
	return func(_ *testing.T, m *rig.Machine) { m.Setenv(variable, value) }
}

func driverThatGives(result int) func(*testing.T, *rig.Machine) {
	return func(t *testing.T, m *rig.Machine) {
		source := fmt.Sprintf(`int cuInit(unsigned flags) { return %d; }
			int cuDriverGetVersion(int *version) { *version = 12090; return 0; }
			int cuDeviceGetCount(int *count) { *count = 1; return 0; }`, result)
		m.Setenv("LD_LIBRARY_PATH", t.TempDir())
		install(t, rig.CompileText(t, "driver.c", source, rig.Library, rig.NoRuntime), filepath.Join(m.Getenv("LD_LIBRARY_PATH"), "libcuda.so.1"))
	}
}

func TestWhatIsNoInterpreter(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	expect(t, examine(t, m, "--python", m.Dir), "python", Failure, "not a program")
	expect(t, examine(t, m, "--python", "/bin/false"), "python", Failure, "exit status 1")
}

func TestTextIsSafeAndSaysWhatToDo(t *testing.T) {
	got := Check{"store", Failure, "cannot keep runs in /a\x1b[2J", "name another"}.Text(text.Style{})
	if want := "fail  store         cannot keep runs in /a\\x1b[2J\n                    Fix: name another\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestPythonVersionsAreTheLibrarys(t *testing.T) {
	table, err := fs.ReadFile(shim.Sources, "cpython_layout.h")
	rows := regexp.MustCompile(`(?m)^ +\{(\d+), \{`).FindAllStringSubmatch(string(table), -1)
	if err != nil || len(rows) == 0 {
		t.Fatalf("no table: %v", err)
	}
	if oldest, newest := rows[0][1], rows[len(rows)-1][1]; oldest != strconv.Itoa(oldestPython) || newest != strconv.Itoa(newestPython) {
		t.Errorf("the library reads 3.%s to 3.%s", oldest, newest)
	}
}
