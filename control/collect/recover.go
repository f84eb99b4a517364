package collect

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/cudaguard/cudaguard/store"
)

// Recover finishes the runs of a store whose jobs have ended without a controller, and returns the ids of
// those that are still going. What it cannot finish it leaves as it is, for another time.
func Recover(storeDir string) (running map[string]bool) {
	running = map[string]bool{}
	for _, claim := range Claims(storeDir) {
		running[claim.Run.ID] = !claim.Take() || !claim.recover()
		claim.Release()
	}
	maps.DeleteFunc(running, func(_ string, going bool) bool { return !going })
	return running
}

// recover returns false if the job may still be running.
func (c *Claim) recover() bool {
	if !c.local() && !c.silent() {
		return false
	}
	segments, alive := c.openSegments()
	if alive || c.HasProcesses(0) {
		closeAll(segments)
		return false
	}
	_, err := newCollector(c, c.dir, Options{}).finishOffline(segments, func(run *store.Run) {
		if run.ExitCode == nil && run.Signal == "" && !c.Shared {
			run.Notes = append(run.Notes, "The controller did not see the job end. The run was completed afterwards from the job's segments.")
		}
		c.InferEnd(run)
	})
	if errors.Is(err, errFinished) {
		c.Discard()
	}
	return true
}

// silent says whether a recorder on another machine has stopped. Its lock may not be visible from here,
// but even when idle it commits.
func (c *Claim) silent() bool {
	const longestSilence = 20 * idleCommitEvery
	info, err := os.Stat(store.Path(c.dir, c.Run.ID))
	return err == nil && time.Since(info.ModTime()) > longestSilence
}

// InferEnd takes the job's exit code from its first process, where nobody saw the job end.
func (c *Claim) InferEnd(run *store.Run) {
	pids := map[int]bool{}
	for _, p := range run.Processes {
		pids[p.PID] = true
	}
	roots := slices.DeleteFunc(slices.Clone(run.Processes), func(p store.Process) bool {
		return pids[p.ParentPID] || (c.Parent != 0 && p.ParentPID != c.Parent)
	})
	if len(roots) == 1 && run.Signal == "" {
		run.ExitCode = cmp.Or(run.ExitCode, roots[0].ExitCode)
	}
}
