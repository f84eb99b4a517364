package serve

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cudaguard/cudaguard/cgo"
	"github.com/cudaguard/cudaguard/control/collect"
	"github.com/cudaguard/cudaguard/store"
)

const (
	// mostJobs bounds memory. Further segments wait in the folder.
	mostJobs = 2000
	// shownAfterEnd lets Prometheus see how a job ended, however short it was.
	shownAfterEnd = 5 * time.Minute
)

// jobKey is what the segments of one job have in common. The owner is part of it, so that no user can
// join another's run by naming its file.
type jobKey struct {
	dir, jobFile string
	uid          int
	beforeBoot   bool
}

func (k jobKey) path() string { return filepath.Join(k.dir, k.jobFile) }

func bootTime() time.Time {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // it fails only for a bad address
	return time.Now().Add(-time.Duration(info.Uptime)*time.Second - time.Minute)
}

// resume takes up the runs that an earlier serve of this folder left unfinished.
func (s *server) resume(ctx context.Context) {
	var jobs []*job
	for _, claim := range collect.Claims(s.Store) {
		if !claim.Shared || claim.Run.Host != s.host || !s.folder.holds(claim.Run.Segments) {
			continue
		}
		key := jobKey{claim.Run.Segments, claim.JobFile, claim.UID, claim.Run.Started.Before(s.booted)}
		job := s.newJob(key, *claim)
		job.claim = claim
		jobs = append(jobs, job)
	}
	// They start after the scan, or one might end before it has been given the processes that are new.
	for _, job := range append(jobs, s.scan()...) {
		s.start(ctx, job)
	}
}

// scan hands each new segment to its job, and returns the jobs that are new.
func (s *server) scan() (fresh []*job) {
	paths, err := s.folder.segments()
	if was := s.health.Swap(&health{time.Now(), err}); err != nil {
		if was == nil || was.err == nil {
			s.Log.Error("no new job can be adopted", "reason", err)
		}
		return nil
	}
	present := make(map[string]bool, len(paths))
	for _, path := range paths {
		if present[path] = true; s.seen[path] {
			continue
		}
		job, err := s.sort(path)
		switch {
		case job != nil:
			fresh = append(fresh, job)
		case err == nil:
		case errors.Is(err, errFull), errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
			present[path] = false
		case errors.Is(err, fs.ErrPermission):
			s.Log.Warn("passed over another user's segment; only root can serve every user", "segment", path)
		case errors.Is(err, cgo.ErrNewer):
			s.Log.Warn("passed over a segment", "reason", err) // under another name it could not grow
		default:
			s.setAside(path, err)
		}
	}
	s.seen = present
	return fresh
}

var errFull = errors.New("there are too many jobs")

// sort gives a segment to its job, and returns the job if it is a new one.
func (s *server) sort(path string) (*job, error) {
	segment, err := cgo.OpenSegment(path)
	if err != nil {
		return nil, err
	}
	defer segment.Close() //nolint:errcheck // only read
	header, err := segment.Header()
	if err != nil {
		return nil, &fs.PathError{Op: "cannot read segment", Path: path, Err: err}
	}
	key := jobKey{filepath.Dir(path), collect.JobFileOf(segment), header.UID, header.StartedAt.Before(s.booted)}
	if job := s.open[key]; job != nil && job.offer(path) {
		return nil, nil
	}
	if len(s.open) >= mostJobs {
		return nil, errFull
	}
	claim := collect.Describe(segment)
	claim.Run.ID, claim.UID, claim.MaxSize = "", header.UID, s.MaxRunSize
	if strings.HasPrefix(claim.Run.Job, guestPrefix) {
		claim.Run.Job = "" // exec made it up
	}
	if now := time.Now(); claim.Run.Started.After(now) {
		claim.Run.Started = now
	}
	job := s.newJob(key, claim)
	job.offer(path)
	return job, nil
}

func (s *server) newJob(key jobKey, description collect.Claim) *job {
	job := &job{server: s, key: key, description: description, wake: make(chan struct{}, 1)}
	job.log = s.Log
	s.open[key] = job
	return job
}

func (s *server) start(ctx context.Context, job *job) {
	s.mu.Lock()
	s.jobs = append(s.jobs, job)
	s.mu.Unlock()
	s.recording.Go(func() { job.run(ctx) })
}

func (s *server) forgetEnded() {
	s.mu.Lock()
	defer s.mu.Unlock()
	excess := len(s.jobs) - mostJobs
	s.jobs = slices.DeleteFunc(s.jobs, func(job *job) bool {
		ended := job.done.Load()
		if ended == nil {
			return false
		}
		if s.open[job.key] == job {
			delete(s.open, job.key)
		}
		excess--
		return excess >= 0 || time.Since(*ended) > shownAfterEnd
	})
}

func (s *server) inUse(jobFile string) bool {
	for key := range s.open {
		if key.path() == jobFile {
			return true
		}
	}
	return false
}

// stake begins the claim of a new run, or takes back the one that the job has. It leaves the job without
// a claim if another has finished its run and there is nothing more to record.
func (j *job) stake() (err error) {
	if j.claim != nil {
		if j.claim.Take() {
			return nil
		}
		id := j.claim.Run.ID
		if slices.ContainsFunc(collect.Claims(j.Store), func(other *collect.Claim) bool { return other.Run.ID == id }) {
			return errors.New("another process holds its claim")
		}
		j.claim = nil
	}
	if j.forgetGone(); len(j.segments) == 0 {
		return nil
	}
	description := j.description
	description.Run.ID = store.NewID(j.Store)
	j.claim, err = collect.Stake(j.Store, description)
	return err
}
