package launch

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// tightLimit names a limit under which this process has started (cramped.c sees to those under which it
// cannot), but might not last. If it died, its caller would take the job to have ended.
func tightLimit() string {
	const enoughSpace, enoughFiles = 1792 << 20, 24
	var limit unix.Rlimit
	switch {
	case unix.Getrlimit(unix.RLIMIT_AS, &limit) == nil && limit.Cur < enoughSpace:
		return "ulimit -v"
	case unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil && limit.Cur < enoughFiles:
		return "ulimit -n"
	}
	return ""
}

// becomeJob puts the job in this process's place, and returns only if it cannot. The run's claim stays,
// as if its controller had been killed.
func becomeJob(program string, args, env []string) (err error) {
	withOriginalSignals(func() {
		err = asExecvp(program, args, func(program string, args []string) error { return syscall.Exec(program, args, env) })
	})
	return err
}
