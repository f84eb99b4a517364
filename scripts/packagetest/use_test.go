//go:build dist

package packagetest

import (
	"bytes"
	"debug/elf"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/testdata/rig"
)

// systemCompiler is what a user has, where the tests' own programs are built by another.
var systemCompiler string

func TestMain(m *testing.M) {
	system, err := exec.Command("go", "env", "CC").Output()
	if err != nil {
		log.Fatalf("go env: %v", err)
	}
	systemCompiler = strings.TrimSpace(string(system))
	script := exec.Command(filepath.Join(rig.Root(), "scripts", "compiler.sh"), runtime.GOARCH, "2.17", "--here")
	script.Stderr = os.Stderr
	old, err := script.Output()
	if err != nil || os.Setenv("CC", strings.TrimSpace(string(old))) != nil {
		log.Fatalf("no compiler for glibc 2.17: %v", err)
	}
	m.Run()
}

// newMachine has no library in its cache, and no compiler to make one.
func newMachine(t *testing.T) *rig.Machine {
	m := rig.New(t)
	m.Setenv("XDG_CACHE_HOME", t.TempDir())
	m.Setenv("CC", "false")
	return m
}

func decode(t *testing.T, document string, into any) {
	t.Helper()
	if err := json.Unmarshal([]byte(document), into); err != nil {
		t.Fatalf("%v in\n%s", err, document)
	}
}

// checkDiagnosis does the main job, with the command that these words start.
func checkDiagnosis(t *testing.T, m *rig.Machine, command ...string) {
	t.Helper()
	scenario := rig.FindScenario(t, "video_filter")
	if result := m.Play(scenario, append(command, "exec")...); result.Code != 1 || !strings.Contains(result.Stderr, scenario.Lines[0]) {
		t.Errorf("exec gave %+v, want status 1 and %s", result, scenario.Lines[0])
	}
	checkDump(t, scenario, m.Output(command[0], append(command[1:], "dump", "--json")...))
}

func checkDump(t *testing.T, scenario rig.Scenario, output string) {
	t.Helper()
	var document struct {
		Diagnosis struct {
			Cause string
			Sites []struct {
				File string
				Line int
			}
		}
	}
	decode(t, output, &document)
	got := document.Diagnosis
	if got.Cause != scenario.Cause[0] || len(got.Sites) == 0 ||
		fmt.Sprintf("%s:%d", filepath.Base(got.Sites[0].File), got.Sites[0].Line) != scenario.Lines[0] {
		t.Errorf("the diagnosis is %+v, want %s at %s", got, scenario.Cause[0], scenario.Lines[0])
	}
}

// doctor returns the status of each check.
func doctor(t *testing.T, m *rig.Machine, program string) map[string]string {
	t.Helper()
	var document struct {
		Checks []struct{ Name, Status string }
	}
	m.Setenv("PATH", t.TempDir()) // this machine's Python is not under test
	decode(t, m.Output(program, "doctor", "--json"), &document)
	statuses := map[string]string{}
	for _, check := range document.Checks {
		statuses[check.Name] = check.Status
	}
	return statuses
}

func checkPackage(t *testing.T, prefix, zshFolder string) {
	t.Helper()
	program, library := filepath.Join(prefix, "bin", "cudaguard"), filepath.Join(prefix, "lib", "cudaguard", "libcudaguard.so")
	m := newMachine(t)
	checkDiagnosis(t, m, program)
	if checks := doctor(t, m, program); checks["interception"] != "ok" || checks["quota"] != "ok" || checks["diagnosis"] != "ok" {
		t.Errorf("doctor says %v", checks)
	}

	embedded, _ := os.ReadFile(strings.TrimSpace(m.Output(program, "shim")))
	if packaged, err := os.ReadFile(library); err != nil || !bytes.Equal(packaged, embedded) {
		t.Errorf("the packaged library is not the one that exec uses: %v", err)
	}
	page := run(t, []string{"MANPATH=" + filepath.Join(prefix, "share", "man")}, "man", "cudaguard")
	if !strings.Contains(page, "--quota SIZE") {
		t.Errorf("the man page is\n%s", page)
	}
	for _, file := range []string{
		"bash-completion/completions/cudaguard", "zsh/" + zshFolder + "/_cudaguard", "fish/vendor_completions.d/cudaguard.fish",
		"doc/cudaguard/docs/install.md", "doc/cudaguard/THIRD-PARTY",
	} {
		if content, err := os.ReadFile(filepath.Join(prefix, "share", file)); len(content) == 0 {
			t.Errorf("%s is missing or empty: %v", file, err)
		}
	}
}

func TestTheLibraryAloneOnGlibc217(t *testing.T) {
	t.Parallel()
	prefix, m := unpackTarball(t), newMachine(t)
	library := filepath.Join(prefix, "lib", "cudaguard", "libcudaguard.so")
	checkNeeds(t, library, 17)

	m.Setenv("LD_PRELOAD", library)
	which := rig.CompileText(t, "which.c", "#include <gnu/libc-version.h>\n#include <stdio.h>\nint main(void) { puts(gnu_get_libc_version()); }")
	if result := m.Run(which); result != (rig.Result{Stdout: "2.17\n"}) {
		t.Fatalf("the tests' programs are not on glibc 2.17: %+v", result)
	}
	scenario := rig.FindScenario(t, "video_filter")
	m.Play(scenario)
	m.Unsetenv("LD_PRELOAD")
	checkDump(t, scenario, m.Output(filepath.Join(prefix, "bin", "cudaguard"), "dump", "--json", m.Segments))
}

func TestTheCommandOnGlibc228(t *testing.T) {
	t.Parallel()
	prefix := unpackTarball(t)
	program := filepath.Join(prefix, "bin", "cudaguard")
	checkNeeds(t, program, 28)
	checkNeeds(t, filepath.Join(prefix, "libexec", "cudaguard", "cudaguard-probe"), 28)

	folder := filepath.Join(rig.Installed(t, "install-sysroot.sh", runtime.GOARCH, "2.28"), "lib64")
	loader, _ := filepath.Glob(filepath.Join(folder, "ld-linux-*"))
	// The loader's path is not inherited, so in the second case the job has a driver and the command no NVML.
	for _, path := range []string{folder + ":" + rig.Sim(t).Lib, folder} {
		m := newMachine(t)
		m.Setenv("LD_BIND_NOW", "1")
		checkDiagnosis(t, m, loader[0], "--library-path", path, program)
	}
}

func checkNeeds(t *testing.T, path string, newestMinor int) {
	t.Helper()
	file, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	symbols, err := file.ImportedSymbols()
	if err != nil || len(symbols) == 0 {
		t.Fatalf("%s imports nothing: %v", path, err)
	}
	for _, symbol := range symbols {
		var minor int
		_, err := fmt.Sscanf(symbol.Version, "GLIBC_2.%d", &minor)
		if ofDriver := strings.HasSuffix(path, "-probe") && strings.HasPrefix(symbol.Name, "cu"); !ofDriver && (err != nil || minor > newestMinor) {
			t.Errorf("%s needs %s at version %q", path, symbol.Name, symbol.Version)
		}
	}
}
