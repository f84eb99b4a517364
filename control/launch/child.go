package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cudaguard/cudaguard/control/proc"
)

// child is the job's first process.
type child struct {
	pid     int
	signals <-chan os.Signal
	witness *witness
}

// findProgram looks for a command as execvp does.
func findProgram(name string) (string, error) {
	candidates := []string{name}
	if !strings.Contains(name, "/") {
		path, set := os.LookupEnv("PATH")
		if !set {
			path = "/bin:/usr/bin"
		}
		candidates = nil
		for dir := range strings.SplitSeq(path, ":") {
			candidates = append(candidates, filepath.Join(dir, name))
		}
	}
	var obstacle error
	for _, candidate := range candidates {
		info, err := os.Stat(candidate)
		switch {
		case errors.Is(err, fs.ErrPermission) && candidate == name:
			obstacle = fmt.Errorf("cannot run %s: permission denied", name)
		case err != nil || (info.IsDir() && !strings.Contains(name, "/")):
		case info.IsDir():
			obstacle = fmt.Errorf("cannot run %s: it is a folder", name)
		case unix.Access(candidate, unix.X_OK) != nil:
			obstacle = fmt.Errorf("cannot run %s: it is not executable; use `chmod +x`, or put its interpreter before it", candidate)
		default:
			return candidate, nil
		}
	}
	if obstacle != nil {
		return "", &Error{statusCannotRun, obstacle}
	}
	return "", &Error{statusNotFound, fmt.Errorf("cannot run %q: %s", name, whyNotFound(name))}
}

func whyNotFound(name string) string {
	_, err := os.Stat(name)
	switch {
	case strings.Contains(name, " "):
		return "not found; give the command and its arguments as separate words, or use `sh -c`"
	case strings.Contains(name, "="):
		return "not found; set variables before cudaguard, or use `env`"
	case strings.Contains(name, "/"):
		return "no such file"
	case err == nil && strings.HasSuffix(name, ".py"):
		return "not found in PATH; put `python` before it"
	case err == nil:
		return "not found in PATH; for the file in this folder, write ./" + name
	}
	return "not found in PATH"
}

// inheritedFiles returns the descriptors beyond the first three that this process was given for the job.
func inheritedFiles() (fds []int) {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			fds = append(fds, fd)
		}
	}
	return fds
}

// letGo closes the job's files here, so that the other end of a pipe sees when the job closes them.
func letGo(inherited []int) {
	for _, fd := range inherited {
		_ = unix.Close(fd)
	}
	if null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Dup3(null, 0, 0)
		_ = unix.Dup3(null, 1, 0)
		_ = unix.Close(null)
	}
}

func startChild(program string, args, env []string) (*child, error) {
	c := &child{}
	var err error
	c.signals = withOriginalSignals(func() {
		err = asExecvp(program, args, func(program string, args []string) (err error) {
			c.pid, err = syscall.ForkExec(program, args, &syscall.ProcAttr{Env: env, Files: []uintptr{0, 1, 2}})
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	c.witness = startWitness()
	return c, nil
}

// asExecvp runs a program, or has the shell run it if it is a script with no first line.
func asExecvp(program string, args []string, run func(program string, args []string) error) error {
	err := run(program, args)
	if errors.Is(err, unix.ENOEXEC) && !strings.HasPrefix(head(program), "\x7fELF") {
		err = run("/bin/sh", append([]string{"/bin/sh", program}, args[1:]...))
	}
	switch {
	case errors.Is(err, unix.ENOENT):
		return &Error{statusNotFound, fmt.Errorf("cannot run %s: its interpreter %q was not found", program, interpreter(program))}
	case err != nil:
		return &Error{statusCannotRun, fmt.Errorf("cannot run %s: %w", program, err)}
	}
	return nil
}

// wait passes signals on, stops when the job stops for the terminal, and returns how the job ended.
func (c *child) wait() unix.WaitStatus {
	defer c.witness.dismiss()
	changes := make(chan unix.WaitStatus)
	go c.reap(changes)
	suspending := false
	for {
		select {
		case arrival := <-c.signals:
			sig := arrival.(unix.Signal)
			if !c.witness.sawToo(sig) {
				_ = unix.Kill(c.pid, sig)
			}
			suspending = sig == unix.SIGTSTP || (suspending && sig != unix.SIGCONT)
		case status := <-changes:
			if !status.Stopped() {
				return status
			}
			// A job that somebody stops by its pid will be continued by its pid, and this process would not be.
			suspending = suspending || (status.StopSignal() == unix.SIGTSTP && inForeground())
		}
		if suspending && proc.State(c.pid) == "T" {
			suspending = false
			raise(unix.SIGTSTP)
		}
	}
}

// reap reports each stop of the job, and its end. As a container's first process it also reaps orphans.
func (c *child) reap(changes chan<- unix.WaitStatus) {
	whom := c.pid
	if os.Getpid() == 1 {
		whom = -1
	}
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(whom, &status, unix.WUNTRACED, nil)
		switch {
		case errors.Is(err, unix.EINTR) || (err == nil && pid != c.pid):
			continue
		case err != nil:
			status = statusOwnFailure << 8
		}
		if changes <- status; !status.Stopped() {
			return
		}
	}
}

func inForeground() bool {
	terminal, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(terminal) //nolint:errcheck // only asked
	group, err := unix.IoctlGetUint32(terminal, unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}

// endAs ends this process with the signal that ended the job, which is how a shell tells Ctrl-C from a
// status of 130. Otherwise, and for process 1, it returns the status to exit with.
func endAs(status unix.WaitStatus) int {
	if !status.Signaled() {
		return status.ExitStatus()
	}
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // the core that matters is the job's
	raise(status.Signal())
	return 128 + int(status.Signal())
}
