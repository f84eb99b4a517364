package store_test

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/rig"
	"github.com/cudaguard/cudaguard/testdata/synth"
)

// inChild runs the calling test again in another process, in which childStore gives the folder.
func inChild(t *testing.T, dir string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "CUDAGUARD_TEST_CHILD_STORE="+dir)
	return cmd
}

func childStore() string { return os.Getenv("CUDAGUARD_TEST_CHILD_STORE") }

// commitChaos commits so many more events, with their count as the cursor.
func commitChaos(chaos *synth.Chaos, recorder *replay.Recorder, events int) {
	chaos.Make(events)
	chaos.Feed(recorder)
	recorder.Commit(chaos.Run, fmt.Append(nil, chaos.Count))
}

func TestAKilledWriterLeavesItsLastCommit(t *testing.T) {
	options := store.Options{MaxSize: store.MinRunSize} // so that kills also land in thinning and compaction
	if dir := childStore(); dir != "" {
		chaos := synth.NewChaos(3)
		chaos.Run.ID = "killed"
		for recorder := chaos.Create(t, dir, options); ; {
			commitChaos(chaos, recorder, 5000)
			fmt.Println(string(recorder.Committed()))
			check(t, recorder.Sync())
		}
	}
	r := rand.New(rand.NewPCG(1, 0))
	for range rig.Rounds(6) {
		dir := t.TempDir()
		child := inChild(t, dir)
		out, err := child.StdoutPipe()
		check(t, err)
		check(t, child.Start())
		lines := bufio.NewScanner(out)
		for range 2 + r.IntN(20) {
			lines.Scan() // a commit has just begun
		}
		time.Sleep(time.Duration(r.IntN(1<<r.IntN(13))) * time.Microsecond)
		check(t, child.Process.Kill())
		_ = child.Wait()
		promised, err := strconv.ParseUint(lines.Text(), 10, 64)
		check(t, err)

		run := synth.Open(t, store.Path(dir, "killed"))
		if events := run.Summary.Events; events < promised || string(run.Cursor) != fmt.Sprint(events) {
			t.Fatalf("the file has %d events and the cursor %s, after %d were on disk", events, run.Cursor, promised)
		}
		recorder, old, err := replay.Resume(run.Path(), options)
		check(t, err)
		check(t, recorder.Close(old.Run, nil))
		synth.Open(t, run.Path())
	}
}

func TestAFullDiskCostsOldDetailAndNotTheEnd(t *testing.T) {
	const room = 3 << 19
	if dir := childStore(); dir != "" {
		check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: room, Max: room}))
		s, r := synth.New(2, 1), rand.New(rand.NewPCG(1, 0))
		s.Run.ID = "full"
		recorder := s.Create(t, dir, store.Options{MaxSize: 2 << 20})
		for range 50 {
			noise(s, r, 10_000)
			s.Feed(recorder)
			recorder.Commit(s.Run, nil)
			check(t, recorder.Sync())
		}
		s.End(0)
		s.Finish(t, recorder)
		return
	}
	dir := t.TempDir()
	child := inChild(t, dir)
	child.Env = append(child.Env, "TMPDIR="+dir)
	if out, err := child.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if run := synth.Open(t, store.Path(dir, "full")); run.Run.Ended.IsZero() || len(run.Thinned()) == 0 {
		t.Errorf("the run ended at %v, and has %d thinned spans", run.Run.Ended, len(run.Thinned()))
	}
}

func TestABacklogStaysSmallWhileNothingCanBeWritten(t *testing.T) {
	store.Impatient(t)
	w, err := store.Create(t.TempDir(), store.Run{}, store.Options{})
	check(t, err)
	unlock, r := lock(t, w.Path(), syscall.LOCK_SH), rand.New(rand.NewPCG(1, 0))
	const rows, spike = 200_000, 77_777 // of 50 bytes each, since they do not compress
	for row := range uint64(rows) {
		card := store.StepCard{Floor: r.Uint64(), Peak: r.Uint64N(1 << 60), PeakAt: r.Uint64(), Held: r.Uint64(), Allocated: r.Uint64()}
		if row == spike {
			card.Peak = 1 << 61
		}
		w.AddStep(store.Step{Process: 1, Row: row, First: row, Last: r.Uint64(), Cards: []store.StepCard{card}})
	}
	w.Commit(new(store.Head))
	if w.Sync() == nil {
		t.Fatal("the commit went through")
	}
	unlock()
	w.Commit(new(store.Head))
	check(t, w.Close())
	run, err := store.Open(w.Path())
	check(t, err)
	steps := run.Steps(1)
	if size := sizeOf(t, w.Path()); size > 4<<20 || steps.At(steps.Before(spike)).Row != spike || uint64(steps.Len())+steps.Thinned() != rows {
		t.Errorf("%d rows in %d bytes were kept, and %d thinned", steps.Len(), size, steps.Thinned())
	}
}

func lock(t *testing.T, path string, how int) (unlock func()) {
	file, err := os.Open(path)
	check(t, err)
	check(t, syscall.Flock(int(file.Fd()), how))
	t.Cleanup(func() { _ = file.Close() })
	return func() { check(t, file.Close()) }
}

func TestAStoppedReaderCostsNoEvents(t *testing.T) {
	store.Impatient(t)
	for _, wakes := range []bool{true, false} {
		chaos := synth.NewChaos(1)
		recorder := chaos.Create(t, t.TempDir(), store.Options{Warn: func(err error) { t.Errorf("it warned: %v", err) }})
		unlock := lock(t, recorder.Path(), syscall.LOCK_SH)
		commitChaos(chaos, recorder, 1000)
		if err := recorder.Sync(); err == nil || recorder.Committed() != nil {
			t.Errorf("a commit under a reader's lock gave %v and the cursor %q", err, recorder.Committed())
		}
		if chaos.Make(1000); wakes {
			unlock()
		}
		if run := synth.Open(t, chaos.Finish(t, recorder)); run.Summary.Events != 2000 || len(run.Thinned()) > 0 {
			t.Errorf("%d events, less %v", run.Summary.Events, run.Thinned())
		}
	}
}

func TestAStoppedWriterDoesNotKeepReadersOut(t *testing.T) {
	store.Impatient(t)
	path := write(t, specimen(t, false))
	lock(t, path, syscall.LOCK_EX)
	if run := synth.Open(t, path); run.Final() == nil {
		t.Error("the last commit is missing")
	}
}

func TestAReaderSeesOneCommitWhileTheRunGoesOn(t *testing.T) {
	chaos := synth.NewChaos(2)
	recorder := chaos.Create(t, t.TempDir(), store.Options{})
	commitChaos(chaos, recorder, 3000)
	check(t, recorder.Sync())
	early := synth.Open(t, recorder.Path())
	chaos.Make(3000)
	chaos.Finish(t, recorder)
	if err := early.Verify(); err != nil || early.Summary.Events != 3000 {
		t.Errorf("it has %d events, and its check gives %v", early.Summary.Events, err)
	}
}

func TestChunksCanBeBoundedMidRun(t *testing.T) {
	chaos := synth.NewChaos(4)
	recorder := chaos.Create(t, t.TempDir(), store.Options{})
	commitChaos(chaos, recorder, 3000)
	recorder.BoundChunks(1000)
	chaos.Make(2500)
	var sizes []int
	for events, err := range synth.Open(t, chaos.Finish(t, recorder)).Events(0, store.Unlimited) {
		check(t, err)
		sizes = append(sizes, len(events))
	}
	if got := fmt.Sprint(sizes); got != "[3000 1000 1000 500]" {
		t.Errorf("the chunks have %s events", got)
	}
}

func TestADeletedStoreIsSaidOnceAndStaysDeleted(t *testing.T) {
	var warnings []string
	dir := filepath.Join(t.TempDir(), "store")
	chaos := synth.NewChaos(1)
	recorder := chaos.Create(t, dir, store.Options{Warn: func(err error) { warnings = append(warnings, err.Error()) }})
	check(t, os.Remove(recorder.Path()))
	for range 3 {
		commitChaos(chaos, recorder, 100)
		_ = recorder.Sync()
	}
	err := recorder.Close(chaos.Run, nil)
	if left, _ := os.ReadDir(dir); err == nil || len(left) > 0 || len(warnings) != 1 || !strings.Contains(warnings[0], "the job goes on") {
		t.Errorf("closing gave %v, left %v, and warned %q", err, left, warnings)
	}
}

func TestARunIsPrivateAndNeverReplacesAnother(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "store")
	writer, err := store.Create(dir, store.Run{ID: "one"}, store.Options{})
	check(t, err)
	check(t, writer.Close())
	if info, err := os.Stat(writer.Path()); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("got %v, %v", info, err)
	}
	if _, err := store.Create(dir, store.Run{ID: "one"}, store.Options{}); err == nil {
		t.Error("a second run took the same file")
	}
	if _, err := store.Create(writer.Path(), store.Run{}, store.Options{}); err == nil || !strings.Contains(err.Error(), "--store") {
		t.Errorf("a store that is a file gave %v", err)
	}
}
