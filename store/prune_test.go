package store_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/synth"
)

const day = 24 * time.Hour

// stock fills a store. Each run's name ends in how many days ago it started.
func stock(t *testing.T) string {
	dir := t.TempDir()
	for name, days := range map[string]time.Duration{"ok1": 1, "ok3": 3, "oom5": 5, "ok7": 7, "oom9": 9, "running50": 50, "remote2": 2, "abandoned60": 60} {
		s := synth.New(1, 1)
		s.Run.ID, s.Run.Started = name, time.Now().Add(-days*day)
		switch {
		case strings.HasPrefix(name, "oom"):
			s.Fail(store.Event{Bytes: 1})
			s.End(1)
		case strings.HasPrefix(name, "ok"):
			s.End(0)
		case name == "running50":
			s.Run.Segments = dir
		default:
			s.Run.Segments = filepath.Join(dir, "on-another-node")
			check(t, os.WriteFile(filepath.Join(dir, name+".lock"), nil, 0o600))
		}
		path := s.Finish(t, s.Create(t, dir, store.Options{}))
		check(t, os.Chtimes(path, s.Run.Started, s.Run.Started))
	}
	check(t, os.WriteFile(store.Path(dir, "notes"), []byte("the user's own"), 0o600))
	return dir
}

func names(runs []store.Listed) string {
	var list []string
	for i := range runs {
		list = append(list, runs[i].Name())
	}
	return strings.Join(list, " ")
}

func TestPruneTakesTheOldestAndThoseThatDiedOfMemoryLast(t *testing.T) {
	full := stock(t)
	each := sizeOf(t, store.Path(full, "ok1"))
	for _, c := range []struct {
		bound store.Bound
		want  string
	}{
		{store.Bound{}, ""},
		{store.Bound{MaxBytes: store.DefaultStoreSize}, ""},
		{store.Bound{MaxBytes: 6*each + each/2}, "abandoned60 ok7"},
		{store.Bound{MaxRuns: 3}, "abandoned60 ok7 ok3 ok1 oom9"},
		{store.Bound{MaxAge: 6 * day}, "abandoned60 ok7 oom9"},
		{store.Bound{MaxBytes: 1, Spare: "ok1"}, "abandoned60 ok7 ok3 oom9 oom5"},
		{store.Bound{All: true}, "abandoned60 ok7 ok3 ok1 oom9 oom5"},
		{store.Bound{All: true, DryRun: true}, "abandoned60 ok7 ok3 ok1 oom9 oom5"},
	} {
		dir := t.TempDir()
		before, err := os.ReadDir(full)
		check(t, err)
		for _, entry := range before {
			check(t, os.Link(filepath.Join(full, entry.Name()), filepath.Join(dir, entry.Name())))
		}
		removed, err := store.Prune(dir, c.bound)
		check(t, err)
		if got := names(removed); got != c.want {
			t.Errorf("%+v removed %q, want %q", c.bound, got, c.want)
		}
		for _, entry := range before {
			name, _, _ := strings.Cut(entry.Name(), ".")
			_, err := os.Stat(filepath.Join(dir, entry.Name()))
			if gone := !c.bound.DryRun && slices.Contains(strings.Fields(c.want), name); gone != (err != nil) {
				t.Errorf("%+v: %s gives %v", c.bound, entry.Name(), err)
			}
		}
	}
}

func TestPruneByNameRemovesAllOrNothing(t *testing.T) {
	dir := stock(t)
	for other, want := range map[string]string{
		store.Path(dir, "running50"): "still recording", store.Path(dir, "remote2"): "still recording",
		store.Path(dir, "notes"): "not a cudaguard run", write(t, read(t, store.Path(dir, "ok3"))): "not in the store",
	} {
		if removed, err := store.Prune(dir, store.Bound{Paths: []string{store.Path(dir, "ok1"), other}}); len(removed) > 0 || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with %s it removed %q and gave %v", other, names(removed), err)
		}
	}
	check(t, os.Remove(filepath.Join(dir, "remote2.lock"))) // as if the file had been copied in
	removed, err := store.Prune(dir, store.Bound{Paths: []string{store.Path(dir, "remote2"), store.Path(dir, "oom5"), store.Path(dir, "oom5")}})
	if got := names(removed); got != "oom5 remote2" || err != nil {
		t.Errorf("it removed %q and gave %v", got, err)
	}
}

func TestPruneTakesADamagedRunUnlessItsJobIsRunning(t *testing.T) {
	dir := t.TempDir()
	content := specimen(t, true)
	content = slices.Concat(content[:store.PageBytes], []byte(store.RecordMagic))
	for _, name := range []string{"damaged.db", "running.db", "running.lock", ".draft-old", ".draft-new"} {
		check(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	check(t, os.Chtimes(filepath.Join(dir, ".draft-old"), time.Time{}, time.Now().Add(-2*day)))
	_, err := store.Prune(dir, store.Bound{All: true})
	check(t, err)
	if left, _ := os.ReadDir(dir); len(left) != 3 || left[0].Name() != ".draft-new" || left[1].Name() != "running.db" {
		t.Errorf("it left %v", left)
	}
}

func TestFind(t *testing.T) {
	dir := stock(t)
	for name, want := range map[string]string{"": "ok1", "oom9": "oom9", "AB": "abandoned60", store.Path(dir, "ok3"): "ok3"} {
		if got, err := store.Find(dir, name); got != store.Path(dir, want) {
			t.Errorf("%q found %s, %v", name, got, err)
		}
	}
	for name, want := range map[string]string{"oom": "begins 2 runs", "zz": "there is no run", "./gone.db": "no such file"} {
		if _, err := store.Find(dir, name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v", name, err)
		}
	}
}
