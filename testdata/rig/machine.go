// Package rig runs programs on the simulated GPU, for the tests of every other package.
//
//	m := rig.New(t, 1024) // one card of 1 GiB
//	leak := rig.Compile(t, "testdata/leak.c")
//	result := m.Run(rig.Binary(t), "exec", leak)
//	used := m.Cards()[0].Used
//
// What it builds is kept under build/rig, named by content, and shared by test processes that run at
// the same time. It imports no package of the product.
package rig

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Sizes, in bytes.
const (
	MiB = 1 << 20
	GiB = 1 << 30
	// ContextBytes is what each context takes from its card.
	ContextBytes = 300 * MiB
)

// patience is how long a command may run. It is there to end hangs, not to measure anything.
const patience = 5 * time.Minute

// inherited lists all that a machine takes from the test's own environment.
var inherited = []string{"PATH", "HOME", "TMPDIR", "LANG", "XDG_CACHE_HOME", "CC", "GOCOVERDIR", "QEMU_LD_PREFIX"}

// A Machine is a set of simulated cards and an environment that no other test shares.
type Machine struct {
	Dir      string // an empty folder, in which commands start
	Store    string // CUDAGUARD_STORE
	Segments string // CUDAGUARD_DIR

	t   testing.TB
	env map[string]string
}

// New returns a machine with cards of the given sizes, or with one of 8192 MiB.
func New(t testing.TB, cardMiB ...int) *Machine {
	t.Helper()
	m := &Machine{Dir: t.TempDir(), Store: t.TempDir(), Segments: t.TempDir(), t: t}
	m.env = map[string]string{
		"LD_LIBRARY_PATH":         Sim(t).Lib,
		"SIMGPU_STATE":            filepath.Join(t.TempDir(), "cards"),
		"CUDAGUARD_STORE":         m.Store,
		"CUDAGUARD_DIR":           m.Segments,
		"PYTHONDONTWRITEBYTECODE": "1",
	}
	for _, name := range inherited {
		if value, ok := os.LookupEnv(name); ok {
			m.env[name] = value
		}
	}
	sizes := make([]string, len(cardMiB))
	for i, size := range cardMiB {
		sizes[i] = strconv.Itoa(size)
	}
	if len(sizes) > 0 {
		m.env["SIMGPU_MIB"] = strings.Join(sizes, ",")
	}
	return m
}

// Setenv sets a variable for the commands made from now on.
func (m *Machine) Setenv(name, value string) { m.env[name] = value }

// Unsetenv removes a variable. Without LD_LIBRARY_PATH the machine has no driver and no NVML.
func (m *Machine) Unsetenv(name string) { delete(m.env, name) }

// Getenv returns a variable of the machine.
func (m *Machine) Getenv(name string) string { return m.env[name] }

// Env returns the whole environment, as NAME=value.
func (m *Machine) Env() []string {
	var env []string
	for _, name := range slices.Sorted(maps.Keys(m.env)) {
		env = append(env, name+"="+m.env[name])
	}
	return env
}

// UseOldDriver installs the driver of CUDA 11.0 (11000) or 11.4 (11040), in which dlsym does not find
// newer names either. For cuGetProcAddress alone, SIMGPU_DRIVER_VERSION takes any version.
func (m *Machine) UseOldDriver(version int) {
	m.t.Helper()
	lib := Sim(m.t).Lib
	old := filepath.Join(lib, "driver-"+strconv.Itoa(version))
	_, err := os.Stat(old)
	check(m.t, err)
	m.env["LD_LIBRARY_PATH"] = old + ":" + lib
}

// Command prepares a command in the machine's folder and environment. It is killed when the test ends.
func (m *Machine) Command(name string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	m.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = m.Dir
	cmd.Env = m.Env()
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// A Result is what a finished command left behind.
type Result struct {
	Stdout, Stderr string
	Code           int // as a shell gives it: 128 plus the number of a fatal signal
}

// Run runs a command to its end. The test fails only if it cannot be started.
func (m *Machine) Run(name string, args ...string) Result {
	m.t.Helper()
	return m.Finish(m.Command(name, args...))
}

// Finish is Run for a command from Command, which the caller may have given more variables or input.
func (m *Machine) Finish(cmd *exec.Cmd) Result {
	m.t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	var exit *exec.ExitError
	if err := cmd.Run(); !errors.As(err, &exit) {
		check(m.t, err)
	}
	code := cmd.ProcessState.ExitCode()
	if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		code = 128 + int(status.Signal())
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: code}
}

// Output runs a command that must succeed, and returns its standard output.
func (m *Machine) Output(name string, args ...string) string {
	m.t.Helper()
	result := m.Run(name, args...)
	if result.Code != 0 {
		m.t.Fatalf("%s %q: status %d\n%s%s", name, args, result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// Start starts a command from Command and waits until it prints the line "ready". The returned function
// kills it and waits for it; that also happens when the test ends.
func (m *Machine) Start(cmd *exec.Cmd) (stop func()) {
	m.t.Helper()
	var stderr strings.Builder
	if cmd.Stderr == nil {
		cmd.Stderr = &stderr
	}
	stdout, err := cmd.StdoutPipe()
	check(m.t, err)
	if cmd.Stdin == nil {
		// Held open, so that a program may wait by reading its input.
		_, err = cmd.StdinPipe()
		check(m.t, err)
	}
	check(m.t, cmd.Start())
	stop = func() {
		// Both fail if it has already ended and been waited for.
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	m.t.Cleanup(stop)
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if lines.Text() == "ready" {
			return stop
		}
	}
	stop()
	m.t.Fatalf("%v ended before it was ready: %v\n%s", cmd.Args, cmd.ProcessState, &stderr)
	return stop
}

// A Card is the simulator's own count, in bytes. Dead processes are not in it.
type Card struct {
	UUID      string
	Total     uint64
	Used      uint64
	Peak      uint64 // the most ever in use, or since ResetPeak
	Processes []Process
}

// A Process holds part of a card.
type Process struct {
	PID  int
	Used uint64
}

// Cards returns every card as it is now.
func (m *Machine) Cards() []Card {
	m.t.Helper()
	return m.smi()
}

// ResetPeak lowers each card's peak to what is in use now.
func (m *Machine) ResetPeak() {
	m.t.Helper()
	m.smi("--reset-peak")
}

func (m *Machine) smi(args ...string) []Card {
	m.t.Helper()
	var cards []Card
	check(m.t, json.Unmarshal([]byte(m.Output(Sim(m.t).SMI, args...)), &cards))
	return cards
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
