// Package puppet drives a CUDA program one order at a time, so that a test decides what has happened
// before it looks. program/puppet.c lists the orders.
package puppet

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cudaguard/cudaguard/testdata/rig"
)

// Program builds the puppet and returns its path.
func Program(t testing.TB) string {
	t.Helper()
	return rig.Compile(t, filepath.Join(rig.Root(), "testdata/puppet/program/puppet.c"), "-pthread")
}

// Puppet is a running puppet.
type Puppet struct {
	Cmd *exec.Cmd // what was started, which may be a wrapper
	PID int       // the puppet's own

	t       testing.TB
	orders  io.WriteCloser
	answers *bufio.Reader
	stderr  string
}

// Start starts a command that runs the puppet. It ends with the test at the latest.
func Start(t testing.TB, cmd *exec.Cmd) *Puppet {
	t.Helper()
	input, orders, err := os.Pipe()
	Check(t, err)
	answers, output, err := os.Pipe()
	Check(t, err)
	stderr, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	Check(t, err)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = input, output, stderr
	Check(t, cmd.Start())
	for _, file := range []*os.File{input, output, stderr} {
		Check(t, file.Close())
	}
	Check(t, answers.SetReadDeadline(time.Now().Add(patience)))
	p := &Puppet{Cmd: cmd, t: t, orders: orders, answers: bufio.NewReader(answers), stderr: stderr.Name()}
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGCONT)
		p.Wait()
		_ = answers.Close()
	})
	p.PID = p.Number("pid")
	return p
}

// Do gives orders, and returns the answer to the last.
func (p *Puppet) Do(orders ...string) (answer string) {
	p.t.Helper()
	for _, order := range orders {
		_, err := fmt.Fprintln(p.orders, order)
		if err == nil {
			answer, err = p.answers.ReadString('\n')
		}
		if err != nil {
			p.t.Fatalf("no answer to %q: %v\n%s", order, err, p.Stderr())
		}
	}
	return strings.TrimSpace(answer)
}

// Number is Do for an order whose answer is a number.
func (p *Puppet) Number(order string) int {
	p.t.Helper()
	number, err := strconv.Atoi(p.Do(order))
	Check(p.t, err)
	return number
}

// Live returns the bytes at each address that the puppet says it holds.
func (p *Puppet) Live() map[uint64]uint64 {
	p.t.Helper()
	live := map[uint64]uint64{}
	for _, block := range strings.Fields(p.Do("live")) {
		var address, bytes uint64
		_, err := fmt.Sscanf(block, "%d=%d", &address, &bytes)
		Check(p.t, err)
		live[address] = bytes
	}
	return live
}

// Kill kills the puppet itself, and waits until it has let go of all that it held.
func (p *Puppet) Kill() {
	p.t.Helper()
	Check(p.t, syscall.Kill(p.PID, syscall.SIGKILL))
	Await(p.t, "the puppet's death", func() bool {
		threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", p.PID))
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID))
		return err != nil || (len(threads) <= 1 && strings.Contains(string(stat), ") Z "))
	})
}

// Exit makes the puppet exit with a code, and waits for the command.
func (p *Puppet) Exit(code int) syscall.WaitStatus {
	_, _ = fmt.Fprintln(p.orders, "exit", code)
	return p.Wait()
}

// Wait ends the puppet's input, at which it exits, and returns how the command ended.
func (p *Puppet) Wait() syscall.WaitStatus {
	_ = p.orders.Close()
	_ = p.Cmd.Wait() // the status says it all
	return p.Cmd.ProcessState.Sys().(syscall.WaitStatus)
}

// Stderr is what the command has written to standard error so far.
func (p *Puppet) Stderr() string {
	text, _ := os.ReadFile(p.stderr)
	return string(text)
}

// patience is there to end hangs, not to measure anything.
const patience = 2 * time.Minute

// Await waits for a condition.
func Await(t testing.TB, what string, met func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !met(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Check ends the test if there is an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
