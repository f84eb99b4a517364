package launch

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/cudaguard/cudaguard/control/proc"
	"github.com/cudaguard/cudaguard/testdata/puppet"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

// children lists a process's children, by name.
func children(pid int) map[string]int {
	found := map[string]int{}
	lists, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, list := range lists {
		stat, _ := os.ReadFile(list)
		if m := regexp.MustCompile(`^(\d+) \((.*)\) \S (\d+) `).FindStringSubmatch(string(stat)); m != nil && m[3] == strconv.Itoa(pid) {
			found[m[2]], _ = strconv.Atoi(m[1])
		}
	}
	return found
}

func awaitWitness(t *testing.T, controller int) {
	puppet.Await(t, "the witness", func() bool { return children(controller)["signal-witness"] != 0 })
}

func TestEachSignalReachesTheJobOnce(t *testing.T) {
	m := newMachine(t)
	cmd := m.exec()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p := puppet.Start(t, cmd)
	awaitWitness(t, cmd.Process.Pid)
	const marker = int(syscall.SIGPWR) // passed on after any lower signal, so that all that will arrive has
	p.Do(fmt.Sprint("catch ", marker))
	markers := 0
	for _, sig := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGTERM} {
		caught := fmt.Sprint("caught ", int(sig))
		p.Do(fmt.Sprint("catch ", int(sig)))
		for i, target := range []int{cmd.Process.Pid, -cmd.Process.Pid} {
			check(t, syscall.Kill(target, sig))
			puppet.Await(t, sig.String(), func() bool { return p.Number(caught) > i })
			check(t, cmd.Process.Signal(syscall.Signal(marker)))
			markers++
			puppet.Await(t, "the marker", func() bool { return p.Number(fmt.Sprint("caught ", marker)) == markers })
		}
		if got := p.Number(caught); got != 2 {
			t.Errorf("%v, sent once to the command and once to its group, arrived %d times", sig, got)
		}
	}
	if status := p.Exit(7); status.ExitStatus() != 7 {
		t.Errorf("the command ended with %#x", status)
	}
}

func TestTheCommandDiesOfWhatTheJobDiedOf(t *testing.T) {
	m := newMachine(t)
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGSEGV, syscall.SIGPIPE} {
		p := m.start()
		check(t, syscall.Kill(p.PID, sig))
		if status := p.Wait(); status.Signal() != sig || p.Stderr() != "" {
			t.Errorf("after %v the command ended with %#x and said %q", sig, status, p.Stderr())
		}
	}
}

func TestAJobThatIsStoppedByItsPidDoesNotStopTheCommand(t *testing.T) {
	p := newMachine(t).start()
	check(t, syscall.Kill(p.PID, syscall.SIGSTOP))
	puppet.Await(t, "the stop", func() bool { return proc.State(p.PID) == "T" })
	check(t, syscall.Kill(p.PID, syscall.SIGCONT))
	if status := p.Exit(3); status.ExitStatus() != 3 {
		t.Errorf("the command ended with %#x", status)
	}
}

func TestPipesCloseWhenTheJobClosesThem(t *testing.T) {
	m := newMachine(t)
	cmd := m.Command(rig.Binary(t), "exec", "sh", "-c", "exec >&-; read line; exec $0 'keep 1' 'exit 5' >/dev/null", puppet.Program(t))
	input, err := cmd.StdinPipe()
	check(t, err)
	output, err := cmd.StdoutPipe()
	check(t, err)
	complaints, err := cmd.StderrPipe()
	check(t, err)
	check(t, cmd.Start())
	check(t, complaints.Close()) // nobody reads the last line, which must not change the status
	_, err = io.ReadAll(output)
	check(t, err)
	check(t, input.Close())
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 5 {
		t.Errorf("the command ended with %v", cmd.ProcessState)
	}
}

// terminal is an interactive shell on a pty.
type terminal struct {
	t      *testing.T
	pty    *os.File
	unread string
}

func (term *terminal) expect(keys, pattern string) []string {
	term.t.Helper()
	_, err := term.pty.WriteString(keys)
	check(term.t, err)
	for buffer := make([]byte, 4096); ; {
		if match := regexp.MustCompile(pattern).FindStringSubmatch(term.unread); match != nil {
			_, term.unread, _ = strings.Cut(term.unread, match[0])
			return match
		}
		n, err := term.pty.Read(buffer) // the rig kills a shell that hangs
		if err != nil {
			term.t.Fatalf("waiting for %q after %q: %v\n%s", pattern, keys, err, term.unread)
		}
		term.unread += string(buffer[:n])
	}
}

func TestATerminalBehavesAsWithoutTheGuard(t *testing.T) {
	m := newMachine(t)
	m.Setenv("PS1", "prompt> ")
	m.Setenv("GUARD", rig.Binary(t))
	m.Setenv("PUPPET", puppet.Program(t))
	shell := m.Command("sh", "-i")
	file, err := pty.Start(shell)
	check(t, err)
	defer shell.Wait() //nolint:errcheck // it is hung up on
	defer file.Close() //nolint:errcheck // as above
	term := &terminal{t: t, pty: file}

	term.expect("", "prompt> ")
	pid, _ := strconv.Atoi(term.expect("$GUARD exec $PUPPET 'keep 1' 'catch 2' pid\n", `ok\s+(\d+)\r`)[1])
	controller := children(shell.Process.Pid)["cudaguard"]
	awaitWitness(t, controller)
	term.expect("\x03", `\^C`)

	term.expect("\x1a", "prompt> ")
	if proc.State(pid) != "T" {
		t.Error("Ctrl-Z gave the prompt back with the job still running")
	}
	term.expect("echo status $?\n", "status 148")
	term.expect("fg\n", "PUPPET|puppet")
	puppet.Await(t, "the job to go on", func() bool { return proc.State(pid) != "T" && proc.State(controller) != "T" })
	if count := term.expect("caught 2\n", `\n(\d)\r`)[1]; count != "1" {
		t.Errorf("one Ctrl-C arrived %s times", count)
	}
	term.expect("\x04", `(?s)peak.*prompt> `)

	term.expect("$GUARD exec $PUPPET 'keep 1'\n", `ok\r`)
	term.expect("\x03", `(?s)peak.*prompt> `)
	term.expect("echo status $?\n", "status 130")
	if signal := m.dump().Run.Signal; signal != "SIGINT" {
		t.Errorf("the run was ended by %q", signal)
	}
}

func TestAsProcessOneItReapsAndForwards(t *testing.T) {
	m := newMachine(t)
	isolated := &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getuid(), HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getgid(), HostID: os.Getgid(), Size: 1}},
	}
	probe := m.Command("true")
	if probe.SysProcAttr = isolated; probe.Run() != nil {
		t.Skip("this user cannot make a PID namespace")
	}
	log := filepath.Join(m.Dir, "termination-log")
	check(t, os.WriteFile(log, nil, 0o600))
	cmd := m.exec("--termination-log", log, "sh", "-c", `(sleep 600 &); exec "$0"`)
	cmd.SysProcAttr = isolated
	p := puppet.Start(t, cmd)
	p.Do("keep 5")
	orphan := 0
	puppet.Await(t, "the orphan", func() bool { orphan = children(cmd.Process.Pid)["sleep"]; return orphan != 0 })
	check(t, syscall.Kill(orphan, syscall.SIGKILL))
	puppet.Await(t, "it to be reaped", func() bool { return proc.State(orphan) == "" })

	want := p.Live()
	p.Do("keep 5000")
	check(t, cmd.Process.Signal(syscall.SIGTERM))
	awaitLine(t, p, "cudaguard dump ")
	if status := p.Wait(); status.ExitStatus() != 143 {
		t.Errorf("the container ended with %#x", status)
	}
	if verdict, _ := os.ReadFile(log); !strings.Contains(string(verdict), "out of memory on GPU 0") {
		t.Errorf("the termination log says %q", verdict)
	}
	m.dump("--at", "end").wantDriverBlocks(t, want)
}
