package serve

import (
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cudaguard/cudaguard/control/gpu"
	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/node"
)

func TestGrowthIsOfTheFloor(t *testing.T) {
	const gib = 1 << 30
	for name, c := range map[string]struct {
		floor func(second float64) float64
		want  float64
	}{
		"level":       {func(float64) float64 { return gib }, 0},
		"leak":        {func(s float64) float64 { return gib + 1000*s }, 1000},
		"rare leak":   {func(s float64) float64 { return gib + 60000*math.Floor(s/60) }, 1000},
		"one jump":    {func(s float64) float64 { return gib * math.Floor(s/1500) }, 0},
		"old leak":    {func(s float64) float64 { return 1000 * min(s, 1000) }, 0},
		"giving back": {func(s float64) float64 { return gib - 1000*s }, -1000},
	} {
		var g growth
		for poll := range 2000 * 25 {
			second := float64(poll) / 25
			activations := float64(poll%70) * gib / 70 // a step of 2.8 s
			g.add(time.Unix(0, 0).Add(time.Duration(poll)*40*time.Millisecond), uint64(c.floor(second)+activations))
		}
		if got := g.rate(); math.Abs(got-c.want) > 20 || len(g.floors) > growthWindow {
			t.Errorf("%s: the rate is %v, not %v, from %d floors", name, got, c.want, len(g.floors))
		}
	}
}

func TestAProcessOfUnknownPidIsNotUnguarded(t *testing.T) {
	usage := gpu.Usage{Card: store.Card{UUID: "a"}, Tenants: []gpu.Tenant{{PID: 1, Bytes: 10}, {PID: 2, Bytes: 20}, {PID: 3, Bytes: 40}}}
	job := &status{cards: []cardStatus{{uuid: "a", holders: []holder{{1, 10}, {0, 20}}}, {uuid: "b", holders: []holder{{3, 5}}}}}
	if processes, bytes := unguarded(usage, []*status{job}); processes != 1 || bytes != 40 {
		t.Errorf("%d processes with %d bytes are unguarded", processes, bytes)
	}
}

func TestSeriesAreBounded(t *testing.T) {
	s := &server{counters: newCounters(), policy: new(policyFile), monitor: new(gpu.Monitor)}
	for i := range mostJobsShown + 7 {
		s.jobs = append(s.jobs, new(job))
		s.jobs[i].status.Store(&status{run: fmt.Sprint(i)})
	}
	s.counters.registry.MustRegister(scrape{s})
	families, err := s.counters.registry.Gather()
	node.Check(t, err)
	series, hidden := 0, 0.0
	for _, family := range families {
		if series = max(series, len(family.Metric)); family.GetName() == "cudaguard_jobs_not_shown" {
			hidden = family.Metric[0].GetGauge().GetValue()
		}
	}
	if series != mostJobsShown || hidden != 7 {
		t.Errorf("a metric has %d series, and %v jobs are not shown", series, hidden)
	}
}

func TestTidyingRemovesOnlyWhatIsLeftOver(t *testing.T) {
	f, err := openFolder(t.TempDir(), slog.New(slog.DiscardHandler))
	node.Check(t, err)
	defer f.close()
	stays := map[string]bool{"idle.job": false, "adopted.job": true, "fresh.job": true, "idle.new": false, "notes.txt": true, "00.seg.bad": false}
	for i := range mostAside {
		stays[fmt.Sprintf("%02d.seg.bad", i+1)] = true
	}
	for name := range stays {
		path := filepath.Join(f.dir, name)
		node.Check(t, os.WriteFile(path, nil, 0o600))
		if name != "fresh.job" {
			node.Check(t, os.Chtimes(path, time.Time{}, time.Now().Add(-2*idleFile)))
		}
	}
	_, err = f.segments()
	node.Check(t, err)
	f.tidy(func(path string) bool { return filepath.Base(path) == "adopted.job" })
	for name, want := range stays {
		if _, err := os.Stat(filepath.Join(f.dir, name)); (err == nil) != want {
			t.Errorf("%s: %v", name, err)
		}
	}
}
