package launch

// #include "signals.h"
import "C"

import (
	"os"
	"os/signal"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// relayed are the signals that are passed on to the job. SIGTTIN and SIGTTOU are not: they only come to
// the whole group, and stop this process along with the job.
var relayed = []os.Signal{
	unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGABRT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGTERM,
	unix.SIGCONT, unix.SIGTSTP, unix.SIGXCPU, unix.SIGVTALRM, unix.SIGWINCH, unix.SIGPWR,
}

// relayRealTime adds the real-time signals. Go asks another thread for each, which a short command need not pay for.
func relayRealTime(arrivals chan<- os.Signal) {
	const first, last = 35, 64 // C libraries keep those before
	for number := unix.Signal(first); number <= last; number++ {
		signal.Notify(arrivals, number)
	}
}

// withOriginalSignals calls start with the signals ignored and blocked that were when this process began,
// which is what the job would have inherited. From before the call, signals arrive on the channel.
func withOriginalSignals(start func()) <-chan os.Signal {
	arrivals := make(chan os.Signal, 64)
	signal.Notify(arrivals, relayed...)
	for _, sig := range append([]os.Signal{unix.SIGPIPE, unix.SIGXFSZ, unix.SIGIO}, relayed...) {
		if C.launch_ignored>>(sig.(unix.Signal)-1)&1 != 0 {
			signal.Ignore(sig)
		}
	}

	runtime.LockOSThread()
	var original, own unix.Sigset_t
	original.Val[0] = uint64(C.launch_blocked)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &original, &own) // fails only for a bad first argument
	start()
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &own, nil)
	runtime.UnlockOSThread()

	// The job may handle a signal that it inherited as ignored.
	signal.Notify(arrivals, relayed...)
	signal.Ignore(unix.SIGPIPE)
	time.AfterFunc(20*time.Millisecond, func() { relayRealTime(arrivals) })
	return arrivals
}

// raise does to this process what a signal does by default.
func raise(sig unix.Signal) { C.launch_raise(C.int(sig)) }

// witness tells a signal that was sent to this process from one sent to its whole group.
//
// The job stays in the group, so that terminals and pipelines treat it as they would anyway. It has
// therefore had any signal to the group already, and a second Ctrl-C would cut its clean-up short. The
// kernel does not say how a signal was addressed, but a third member of the group gets it too, or not.
type witness struct {
	pid    int
	socket *os.File
}

// startWitness returns nil if it cannot, and then every signal is passed on.
func startWitness() *witness {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	title := commandLine()
	pid := int(C.launch_witness(C.int(ends[1]), C.int(ends[0]), (*C.char)(unsafe.Pointer(unsafe.StringData(title))), C.size_t(len(title))))
	_ = unix.Close(ends[1])
	if pid < 0 {
		_ = unix.Close(ends[0])
		return nil
	}
	_ = unix.SetNonblock(ends[0], true) // for deadlines
	return &witness{pid, os.NewFile(uintptr(ends[0]), "witness")}
}

// commandLine is the memory in which the kernel put the arguments, one after another.
func commandLine() string {
	start, length := unsafe.StringData(os.Args[0]), 0
	for _, arg := range os.Args {
		if arg != "" && uintptr(unsafe.Pointer(unsafe.StringData(arg))) != uintptr(unsafe.Pointer(start))+uintptr(length) {
			break
		}
		length += len(arg) + 1
	}
	return unsafe.String(start, length-1)
}

// sawToo says whether the signal went to the whole group.
func (w *witness) sawToo(sig unix.Signal) bool {
	if w == nil {
		return false
	}
	if sig == unix.SIGCONT {
		// A second one is harmless. Whatever stopped the job may have stopped the witness.
		_ = unix.Kill(w.pid, sig)
		return false
	}
	message := []byte{byte(sig)}
	_ = w.socket.SetDeadline(time.Now().Add(2 * time.Second))
	_, err := w.socket.Write(message)
	if err == nil {
		_, err = w.socket.Read(message)
	}
	if err != nil {
		_ = w.socket.Close() // a late answer must not be taken for the next
	}
	return err == nil && message[0] == 1
}

func (w *witness) dismiss() {
	if w == nil {
		return
	}
	_ = w.socket.Close()
	// Process 1 may have reaped it already, and then the pid is no longer ours to signal.
	if pid, err := unix.Wait4(w.pid, nil, unix.WNOHANG, nil); pid == 0 && err == nil {
		_ = unix.Kill(w.pid, unix.SIGKILL)
		_, _ = unix.Wait4(w.pid, nil, 0, nil)
	}
}
