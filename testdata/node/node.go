// Package node runs `cudaguard serve`, and jobs for it to adopt, on a machine of package rig.
package node

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cudaguard/cudaguard/cgo"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

// Check ends the test at an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Await waits until look returns "". If it never does, the test ends with the last thing that it said.
func Await(t testing.TB, look func() (complaint string)) {
	t.Helper()
	deadline := time.Now().Add(90 * time.Second)
	for complaint := look(); complaint != ""; complaint = look() {
		if time.Now().After(deadline) {
			t.Fatal(complaint)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// Tool returns the path of an installed program, or ends the test.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("%s is not installed; scripts/packages.txt and scripts/make/deploy.mk say what has it", name)
	}
	return path
}

// FreeAddress returns a port on loopback that nothing was using a moment ago.
func FreeAddress(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Check(t, err)
	Check(t, listener.Close())
	return listener.Addr().String()
}

// Get returns the status and the body of a page. The status is 0 if there was no answer.
func Get(url string) (int, string) {
	response, err := http.Get(url)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close() //nolint:errcheck // only read
	body, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(body)
}

// A Daemon is a program that runs until it is stopped, at the latest when the test ends.
type Daemon struct {
	*exec.Cmd
	t   testing.TB
	log string
}

// Start starts a daemon, with its output in a file.
func Start(t testing.TB, cmd *exec.Cmd) *Daemon {
	t.Helper()
	d := &Daemon{Cmd: cmd, t: t, log: filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(d.log)
	Check(t, err)
	cmd.Stdout, cmd.Stderr = log, log
	Check(t, cmd.Start())
	Check(t, log.Close())
	t.Cleanup(func() {
		d.Stop(syscall.SIGKILL)
		// With GOFLAGS=-race, cudaguard itself is built so, and reports only here.
		if log, _ := os.ReadFile(d.log); strings.Contains(string(log), "DATA RACE") {
			t.Errorf("%s", log)
		}
	})
	return d
}

// Stop sends a signal and returns the exit code, or -1 if the signal ended it.
func (d *Daemon) Stop(signal os.Signal) int {
	// Both fail if it has been stopped already.
	_ = d.Process.Signal(signal)
	_ = d.Wait()
	return d.ProcessState.ExitCode()
}

// Log returns all that it has printed.
func (d *Daemon) Log() string {
	log, err := os.ReadFile(d.log)
	Check(d.t, err)
	return string(log)
}

// AwaitLog waits for the log to match a regular expression, and returns the match and its groups.
func (d *Daemon) AwaitLog(pattern string) (groups []string) {
	d.t.Helper()
	expression := regexp.MustCompile(pattern)
	Await(d.t, func() string {
		log := d.Log()
		if groups = expression.FindStringSubmatch(log); groups == nil {
			return fmt.Sprintf("the log of %s never matched %s:\n%s", d.Path, pattern, log)
		}
		return ""
	})
	return groups
}

// Program returns the path of job.c's program.
func Program(t testing.TB) string {
	t.Helper()
	return rig.Compile(t, filepath.Join(rig.Root(), "testdata", "node", "programs", "job.c"))
}

// Library returns the path of libcudaguard.so.
func Library(t testing.TB) string {
	t.Helper()
	path, err := cgo.Library()
	Check(t, err)
	return path
}

// Preloaded prepares a command with nothing but LD_PRELOAD and the variables to guard it.
func Preloaded(t testing.TB, m *rig.Machine, env []string, name string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := m.Command(name, args...)
	cmd.Env = append(append(cmd.Env, "LD_PRELOAD="+Library(t)), env...)
	return cmd
}

// A Job is job.c's program while it runs.
type Job struct {
	*exec.Cmd
	t       testing.TB
	orders  io.WriteCloser
	answers *bufio.Scanner

	complaints strings.Builder // not to be read until it has ended
}

// StartJob starts job.c's program with the library preloaded. It touches no card until it is told to.
func StartJob(t testing.TB, m *rig.Machine, env ...string) *Job {
	t.Helper()
	return Drive(t, Preloaded(t, m, env, Program(t)))
}

// Drive starts a command that leads to job.c's program.
func Drive(t testing.TB, cmd *exec.Cmd) *Job {
	t.Helper()
	orders, err := cmd.StdinPipe()
	Check(t, err)
	answers, err := cmd.StdoutPipe()
	Check(t, err)
	j := &Job{Cmd: cmd, t: t, orders: orders, answers: bufio.NewScanner(answers)}
	cmd.Stderr = &j.complaints
	Check(t, cmd.Start())
	t.Cleanup(func() { j.End() })
	return j
}

// Ask gives an order, and returns the answer, or "" if the job ended instead.
func (j *Job) Ask(order string) string {
	_, _ = fmt.Fprintln(j.orders, order) // a job that has ended gives no answer
	j.answers.Scan()
	return j.answers.Text()
}

// Expect gives an order that must have a certain answer.
func (j *Job) Expect(order, want string) {
	j.t.Helper()
	if got := j.Ask(order); got != want {
		j.End()
		j.t.Fatalf("%q was answered %q, not %q\n%s", order, got, want, &j.complaints)
	}
}

// AwaitSize waits until the job sees a card of the given size, which is its quota if it has one.
func (j *Job) AwaitSize(mib int) {
	j.t.Helper()
	Await(j.t, func() string {
		if got := j.Ask("size 0"); got == "" {
			j.Expect("size 0", fmt.Sprint(mib)) // says why it ended
		} else if got != fmt.Sprint(mib) {
			return fmt.Sprintf("the job sees a card of %s MiB, not %d", got, mib)
		}
		return ""
	})
}

// End closes the job's input, and returns its exit code.
func (j *Job) End() int {
	// Both fail if it has been ended already.
	_ = j.orders.Close()
	_ = j.Wait()
	return j.ProcessState.ExitCode()
}

// Contains ends the test unless a text has each of the parts, however its lines were wrapped.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	flat := strings.Join(strings.Fields(text), " ")
	for _, part := range parts {
		if !strings.Contains(flat, part) {
			t.Fatalf("%q is not in:\n%s", part, text)
		}
	}
}

// Share copies files and folders to a new folder that every user can read, and returns it.
func Share(t testing.TB, paths ...string) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "cudaguard-test-")
	Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	for _, path := range paths {
		Check(t, exec.Command("cp", "-R", path, dir).Run())
	}
	Check(t, exec.Command("chmod", "-R", "a+rX", dir).Run())
	return dir
}
