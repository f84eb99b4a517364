package store_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/rig"
	"github.com/cudaguard/cudaguard/testdata/synth"
)

// commitWithin commits, and holds the file to its bound at that very moment.
func commitWithin(t *testing.T, bound uint64, s *synth.Script, recorder *replay.Recorder) {
	t.Helper()
	s.Feed(recorder)
	recorder.Commit(s.Run, nil)
	check(t, recorder.Sync())
	if size := sizeOf(t, recorder.Path()); size > bound {
		t.Fatalf("after %d events the file has %d bytes", s.Count, size)
	}
}

func TestALongRunStaysWithinItsBound(t *testing.T) {
	const bound, spike = store.MinRunSize, 9000
	trainer := synth.Training{Layers: 1, Vary: true, StepTime: time.Second, Spike: spike, OOM: true}.Begin()
	recorder := trainer.Create(t, t.TempDir(), store.Options{MaxSize: bound, Warn: func(err error) { t.Error(err) }})
	r := rand.New(rand.NewPCG(1, 0))
	for range rig.Rounds(45) {
		for range 1000 {
			trainer.Step()
			recorder.Sample(store.Sample{Time: trainer.Now, UsedBytes: r.Uint64(), FreeBytes: r.Uint64()})
		}
		commitWithin(t, bound, trainer.Script, recorder)
	}
	trainer.End()
	run := synth.Open(t, trainer.Finish(t, recorder))
	if size := sizeOf(t, run.Path()); size > bound || size < bound/3 {
		t.Errorf("the file has %d bytes", size)
	}

	failed := run.Final().Event.Time
	for _, name := range []string{"oom", "peak", "end", "step:1", "step:100", (failed - 5*time.Minute).String()} {
		moment, err := run.Moment(name)
		if err == nil {
			_, err = run.State(moment)
		}
		if err != nil {
			t.Errorf("--at %s: %v", name, err)
		}
	}
	if _, err := run.Moment((failed / 2).String()); !errors.Is(err, replay.ErrThinned) {
		t.Errorf("the middle of the run gave %v", err)
	} else if _, nearest, _ := strings.Cut(err.Error(), "--at "); !reachable(run, nearest) {
		t.Errorf("%q suggests a moment that is not kept", err)
	}

	rows := run.Steps(1).Range(0, run.Steps(1).Len())
	if !slices.ContainsFunc(rows, func(s store.Step) bool { return s.Number == spike }) || run.Summary.Steps < trainer.Steps {
		t.Errorf("the highest step is gone, or only %d of %d were counted", run.Summary.Steps, trainer.Steps)
	}
	end, err := run.At(run.Summary.Events)
	check(t, err)
	if input := end.Stacks()[3]; input.Allocations != trainer.Steps+1 {
		t.Errorf("the site that allocates once in each of %d steps has %+v", trainer.Steps+1, input)
	}
	if notes := fmt.Sprint(run.Notes()); !strings.Contains(notes, "events, between") || !strings.Contains(notes, "steps were thinned") {
		t.Errorf("the notes are %s", notes)
	}
}

func reachable(run *replay.Run, name string) bool {
	moment, err := run.Moment(name)
	if err == nil {
		_, err = run.State(moment)
	}
	return err == nil
}

// noise is events that do not compress, and leave nothing alive.
func noise(s *synth.Script, r *rand.Rand, events int) {
	for range events / 2 {
		s.Now += time.Second
		s.Free(s.Alloc(store.Event{Process: 2, Bytes: r.Uint64N(synth.MiB), Address: r.Uint64()}))
	}
}

func TestThinningSparesAPeakAndFailuresLongPast(t *testing.T) {
	s, r := synth.New(2, 1), rand.New(rand.NewPCG(1, 0))
	recorder := s.Create(t, t.TempDir(), store.Options{MaxSize: store.MinRunSize})
	for round := range 60 {
		noise(s, r, 10_000)
		switch round {
		case 10: // survived
			s.Fail(store.Event{Process: 2, Bytes: synth.GiB})
		case 20:
			s.Free(s.Alloc(store.Event{Bytes: synth.GiB}))
		case 30: // the end of one process, and for now of the job
			s.Fail(store.Event{Bytes: 9 * synth.GiB})
		case 35, 40:
			s.Fail(store.Event{Process: 2, Bytes: synth.GiB})
		case 45:
			s.Add(store.Event{Op: store.Crossing, Process: 2})
		}
		if round == 35 {
			// Until it shows that it has gone on, process 2's failure is the one that the job died of.
			for range 20 {
				for range 2500 {
					s.Add(store.Event{Op: store.Overhead, Process: 2, Bytes: r.Uint64N(synth.GiB), Birth: r.Uint64()})
				}
				commitWithin(t, store.MinRunSize, s, recorder)
			}
		}
		commitWithin(t, store.MinRunSize, s, recorder)
	}
	noise(s, r, 100)
	run := synth.Open(t, s.Finish(t, recorder))
	if len(run.Thinned()) < 4 || run.Final().Number != 2 {
		t.Fatalf("thinned %v, and failure %d is final", run.Thinned(), run.Final().Number)
	}
	for _, name := range []string{"event:1000", "first-oom", "peak", "oom", "oom:4", "crossing", "end"} {
		if !reachable(run, name) {
			t.Errorf("--at %s was thinned", name)
		}
	}
}

func TestThinningSparesWhatLedToAFailureLongPast(t *testing.T) {
	const failedAt = 100_000
	s, r := synth.New(2, 1), rand.New(rand.NewPCG(1, 0))
	recorder := s.Create(t, t.TempDir(), store.Options{MaxSize: store.MinRunSize})
	for s.Count < 3*failedAt {
		if noise(s, r, 10_000); s.Count == failedAt {
			s.Fail(store.Event{Bytes: 9 * synth.GiB})
		}
		commitWithin(t, store.MinRunSize, s, recorder)
	}
	run := synth.Open(t, s.Finish(t, recorder))
	for index, want := range map[uint64]bool{10_000: true, failedAt / 2: false, failedAt - 10_000: true, failedAt + 20_000: false} {
		if reachable(run, fmt.Sprint("event:", index)) != want {
			t.Errorf("event %d should be kept: %v, but %v were thinned", index, want, run.Thinned())
		}
	}
}

func TestARunStopsShortOfFillingTheDisk(t *testing.T) {
	const disk = 2 << 20
	store.SmallDisk(t, disk)
	s, r := synth.New(2, 1), rand.New(rand.NewPCG(1, 0))
	recorder := s.Create(t, t.TempDir(), store.Options{MaxSize: 2 * disk})
	for range 40 {
		noise(s, r, 10_000)
		commitWithin(t, disk, s, recorder)
	}
	synth.Open(t, s.Finish(t, recorder))
}

func TestALiveSetLargerThanTheBoundIsKeptAndSaid(t *testing.T) {
	const blocks = 120_000
	var warnings []error
	s, r := synth.New(1, 1), rand.New(rand.NewPCG(1, 0))
	recorder := s.Create(t, t.TempDir(), store.Options{MaxSize: store.MinRunSize, Warn: func(err error) { warnings = append(warnings, err) }})
	for range 4 {
		for range blocks / 4 {
			s.Alloc(store.Event{Bytes: r.Uint64N(4096), Address: r.Uint64()})
		}
		commitWithin(t, 4*store.MinRunSize, s, recorder)
	}
	state, err := synth.Open(t, s.Finish(t, recorder)).At(blocks)
	check(t, err)
	if state.Len() != blocks || len(warnings) != 1 || !strings.Contains(warnings[0].Error(), "outgrown --max-size") {
		t.Errorf("%d blocks are alive, and the warnings are %v", state.Len(), warnings)
	}
}
