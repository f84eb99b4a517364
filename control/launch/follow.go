package launch

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/cudaguard/cudaguard/control/collect"
	"github.com/cudaguard/cudaguard/control/gpu"
	"github.com/cudaguard/cudaguard/store"
)

// FollowVerb is the hidden verb that calls Follow.
const FollowVerb = "follow"

// handOver leaves the recording of the job's background processes to one of our own, because whoever
// started the command expects it to return now. If that fails, the next dump or list does what it can.
func (l *launcher) handOver(claim *collect.Claim) {
	defer claim.Release()
	dir, _ := filepath.Abs(l.Store)
	follower := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{"cudaguard", FollowVerb, "--store", dir, claim.Run.ID}, Dir: "/",
		ExtraFiles: []*os.File{claim.File()}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := follower.Start(); err != nil {
		l.say("cannot go on recording the job's background processes: %v", err)
	}
}

// stakeNext claims a new run in the folder of a finished one, for a process that is left and may yet use
// a card. Most are helpers that never do, and must not keep the finished run open.
func stakeNext(storeDir string, last *collect.Claim) (*collect.Claim, error) {
	next := collect.Claim{Run: last.Run, JobFile: last.JobFile, MaxSize: last.MaxSize}
	next.Run.ID, next.Run.Started = store.NewID(storeDir), time.Now()
	return collect.Stake(storeDir, next)
}

// Follow records a run whose claim was handed over as descriptor 3, until the job has no process left.
func Follow(storeDir, id string) error {
	claim, err := collect.Inherit(storeDir, id, os.NewFile(3, "claim"))
	monitor := gpu.Start()
	for err == nil {
		if err = followRun(claim, monitor); err != nil || !claim.KeepFolder {
			break
		}
		claim, err = stakeNext(storeDir, claim)
	}
	return err
}

func followRun(claim *collect.Claim, monitor *gpu.Monitor) error {
	collector, err := collect.New(claim, collect.Options{Monitor: monitor})
	if err != nil {
		return err
	}
	// Looking for processes reads all of /proc, so it is done less and less often.
	pause, next := time.Second/20, time.Now()
	for {
		wait := collector.Poll()
		if !collector.Alive() && (collector.Recorder() != nil || time.Now().After(next)) {
			claim.KeepFolder = claim.HasProcesses(0)
			if collector.Recorder() != nil || !claim.KeepFolder {
				_, err := collector.Finish(claim.InferEnd)
				return err
			}
			pause = min(2*pause, 10*time.Second)
			next = time.Now().Add(pause)
		}
		time.Sleep(wait)
	}
}
