package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// DefaultStoreSize is the bound that a store is kept to unless the user gives another.
const DefaultStoreSize uint64 = 4 << 30

// Bound says what a store may hold. A zero field sets no bound.
type Bound struct {
	MaxBytes uint64
	MaxRuns  int
	MaxAge   time.Duration
	All      bool     // no finished run stays
	Paths    []string // these runs go, and no others
	Spare    string   // the id of a run that stays whatever else goes
	DryRun   bool     // only say what would go
}

// Prune removes runs until the store is within the bound, and returns them. The oldest go first, and runs
// that died of memory only after all others. It leaves alone runs that may still be recording, and files
// that it cannot tell to be runs of this release.
func Prune(dir string, bound Bound) ([]Listed, error) {
	list, err := files(dir)
	if err != nil {
		return nil, err
	}
	if len(bound.Paths) > 0 {
		return bound.removeNamed(list)
	}
	if !bound.DryRun {
		removeDrafts(dir)
	}
	if !bound.exceeded(totalBytes(list), len(list)) && bound.MaxAge == 0 {
		return nil, nil // the usual case, which opens no file
	}
	for i := range list {
		list[i].read()
	}
	list = slices.DeleteFunc(list, func(run Listed) bool { return errors.Is(run.Err, ErrNotRun) })
	slices.SortStableFunc(list, func(a, b Listed) int {
		return cmp.Or(cmp.Compare(a.dearness(), b.dearness()), a.started().Compare(b.started()))
	})

	var removed []Listed
	var failure error
	bytes := totalBytes(list)
	remove := func(run Listed) {
		if err := bound.remove(&run); err != nil {
			failure = cmp.Or(failure, err)
			return
		}
		removed, bytes = append(removed, run), bytes-run.Bytes
	}
	var young []Listed
	for _, run := range list {
		switch {
		case run.Name() == bound.Spare || !run.removable():
		case bound.MaxAge > 0 && time.Since(run.ended()) > bound.MaxAge:
			remove(run)
		default:
			young = append(young, run)
		}
	}
	for _, run := range young {
		if bound.exceeded(bytes, len(list)-len(removed)) {
			remove(run)
		}
	}
	return removed, failure
}

// removeNamed removes nothing unless it can remove all.
func (b *Bound) removeNamed(list []Listed) ([]Listed, error) {
	var named []Listed
	for _, path := range slices.Compact(slices.Sorted(slices.Values(b.Paths))) {
		at := slices.IndexFunc(list, func(run Listed) bool { return run.Path == filepath.Clean(path) })
		if at < 0 {
			return nil, fmt.Errorf("%s is not in the store; a run's file can be deleted like any other", path)
		}
		run := list[at]
		if run.read(); !run.removable() && (run.Err != nil || run.claimed()) {
			return nil, cmp.Or(run.Err, fmt.Errorf("run %s is still recording; stop its job first", run.Name()))
		}
		named = append(named, run)
	}
	for i := range named {
		if err := b.remove(&named[i]); err != nil {
			return named[:i], err
		}
	}
	return named, nil
}

func totalBytes(list []Listed) (bytes uint64) {
	for i := range list {
		bytes += list[i].Bytes
	}
	return bytes
}

func (b *Bound) exceeded(bytes uint64, runs int) bool {
	return b.All || b.MaxBytes > 0 && bytes > b.MaxBytes || b.MaxRuns > 0 && runs > b.MaxRuns
}

func (b *Bound) remove(run *Listed) error {
	if b.DryRun {
		return nil
	}
	// Another node may be pruning the same store.
	if err := os.Remove(run.Path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot remove %s: %w", run.Path, reason(err))
	}
	_ = os.Remove(run.lockPath()) // the controller's, if it died
	return nil
}

// DiedOfMemory reports whether a failure was final, or the kernel killed the job for want of host memory.
func (h *Header) DiedOfMemory() bool { return h.Summary.OutOfMemory || h.Run.HostOOMKill }

func (l *Listed) dearness() int {
	if l.DiedOfMemory() {
		return 1
	}
	return 0
}

func (l *Listed) ended() time.Time {
	if l.Run.Ended.IsZero() {
		return l.Changed
	}
	return l.Run.Ended
}

// abandonedAfter is how long an unfinished run must lie untouched before it can go. Its job may
// be on another node, where nothing else shows it to be alive.
const abandonedAfter = 30 * 24 * time.Hour

func (l *Listed) lockPath() string { return strings.TrimSuffix(l.Path, runSuffix) + ".lock" }

// claimed reports whether there is any sign of a controller or a job that may yet add to the run.
func (l *Listed) claimed() bool { return exists(l.lockPath()) || exists(l.Run.Segments) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (l *Listed) removable() bool {
	switch {
	case l.Err != nil && !errors.Is(l.Err, ErrDamaged):
		return false
	case !l.Run.Ended.IsZero(), (l.Err != nil || l.Damaged) && !l.claimed():
		return true
	}
	return !exists(l.Run.Segments) && time.Since(l.Changed) > abandonedAfter
}

// removeDrafts clears up after writers that were killed while they made a file.
func removeDrafts(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if isDraft, _ := filepath.Match(draftPattern, entry.Name()); isDraft {
			if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > 24*time.Hour {
				_ = os.Remove(filepath.Join(dir, entry.Name()))
			}
		}
	}
}
