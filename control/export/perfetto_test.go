package export

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cudaguard/cudaguard/control/dump"
	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/synth"
)

type traceEvent struct {
	Ph, Name, Cat, S string
	Pid, Tid         int
	Ts               float64
	Dur              *float64
	ID2              struct{ Local string }
	Args             map[string]any
}

// readTrace returns the events in order of time, and holds them to what Perfetto's importer asks:
// slices end after they begin, and those on a thread do not overlap.
func readTrace(t *testing.T, content []byte) []traceEvent {
	t.Helper()
	var trace struct{ TraceEvents []traceEvent }
	check(t, json.Unmarshal(content, &trace))
	events := trace.TraceEvents
	slices.SortStableFunc(events, func(a, b traceEvent) int { return cmp.Compare(a.Ts, b.Ts) })
	open, busyUntil := map[string]int{}, map[int]float64{}
	for _, e := range events {
		key := fmt.Sprint(e.Pid, e.Tid, e.Cat, e.ID2.Local)
		good := e.Pid > 0 && e.Tid > 0 && e.Ts >= 0
		switch e.Ph {
		case "b", "e":
			key += e.Name
			open[key] += map[string]int{"b": 1, "e": -1}[e.Ph]
			good = good && e.ID2.Local != "" && (open[key] == 0 || open[key] == 1)
		case "B", "E":
			open[key] += map[string]int{"B": 1, "E": -1}[e.Ph]
			good = good && open[key] >= 0
		case "X":
			good = good && e.Dur != nil && e.Ts >= busyUntil[e.Tid]
			busyUntil[e.Tid] = e.Ts + *e.Dur
		case "C":
			_, isNumber := e.Args["bytes"].(float64)
			good = good && isNumber
		case "i":
			good = good && e.S == "p"
		default:
			good = good && e.Ph == "M" && len(e.Args) == 1
		}
		if !good {
			t.Fatalf("Perfetto would drop %+v", e)
		}
	}
	for key, count := range open {
		if count != 0 {
			t.Fatalf("%s never ends", key)
		}
	}
	return events
}

func count(events []traceEvent, phase, name string) (n int) {
	for _, e := range events {
		if e.Ph == phase && strings.HasPrefix(e.Name, name) {
			n++
		}
	}
	return n
}

// checkPeaks holds each card's counters to the run's peaks, and to nothing at its end.
func checkPeaks(t *testing.T, run *replay.Run, events []traceEvent) {
	t.Helper()
	highest, last := map[string]uint64{}, map[string]uint64{}
	for _, e := range events {
		if e.Ph == "C" {
			last[e.Name] = uint64(e.Args["bytes"].(float64))
			highest[e.Name] = max(highest[e.Name], last[e.Name])
		}
	}
	for _, card := range run.Summary.Cards {
		name := dump.CardName(run, card.Card)
		for counter, want := range map[string]uint64{" in use": card.InUse.Peak, " driver": card.Layers[store.Driver].Peak, " held": card.PeakUsage} {
			if got := highest[name+counter]; got != want {
				t.Errorf("%s%s peaks at %d, not %d", name, counter, got, want)
			}
		}
		if left := last[name+" in use"]; left != 0 {
			t.Errorf("%s ends with %d in use", name, left)
		}
	}
}

func TestATraceHasEveryBlockAndPeak(t *testing.T) {
	run, all := chaos(t, 8, 6000)
	content, _ := export(t, run, "perfetto", Options{})
	events := readTrace(t, content)
	checkPeaks(t, run, events)
	blocks := len(slices.DeleteFunc(all, func(e store.Event) bool { return e.Op != store.Alloc }))
	if got := count(events, "b", ""); got != blocks {
		t.Errorf("%d blocks are drawn, of %d", got, blocks)
	}
}

func TestTheOutlineKeepsASpike(t *testing.T) {
	run := synth.Open(t, synth.Training{Events: 30_000, Spike: 9}.Record(t, t.TempDir()))
	from, until := 2*time.Second, 2100*time.Millisecond
	for _, options := range []Options{{Last: 1000}, {Filter: dump.Filter{From: &from, Until: &until}}} {
		content, notes := export(t, run, "perfetto", options)
		events := readTrace(t, content)
		checkPeaks(t, run, events)
		if blocks, steps := count(events, "b", ""), count(events, "X", "step "); blocks > 2000 || steps != int(run.Summary.Steps) {
			t.Errorf("%d blocks and %d steps are drawn", blocks, steps)
		}
		if len(notes) != 1 || !strings.Contains(notes[0], "in outline") || count(events, "i", "note") != 1 {
			t.Errorf("the notes are %q", notes)
		}
	}
}

func TestATraceMarksTheFailure(t *testing.T) {
	run := synth.Open(t, synth.Training{Events: 3000, OOM: true}.Record(t, t.TempDir()))
	for _, last := range []int{0, 1} {
		if content, _ := export(t, run, "perfetto", Options{Last: last}); count(readTrace(t, content), "i", "out of memory") != 1 {
			t.Errorf("with --last %d the failure is not marked once", last)
		}
	}
}

func TestATraceShowsWhatWasThinned(t *testing.T) {
	run, _ := thinned(t)
	large := uint64(4 * synth.MiB)
	content, notes := export(t, run, "perfetto", Options{Last: 20_000, Filter: dump.Filter{MinSize: &large}})
	checkPeaks(t, run, readTrace(t, content))
	if !strings.Contains(string(content), `{"name":"thinned"}`) || !strings.Contains(strings.Join(notes, " "), "thinned") {
		t.Errorf("the notes are %q", notes)
	}
}
