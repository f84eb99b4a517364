package steps_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cudaguard/cudaguard/control/steps"
	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/synth"
)

const MiB = synth.MiB

func rowsOf(s *synth.Script, piece int) (rows []store.Step) {
	finder := steps.NewFinder(func(id store.StackID) store.Stack { return s.Stacks[id] }, func(row store.Step) { rows = append(rows, row) })
	for events := s.Events; len(events) > 0; events = events[min(piece, len(events)):] {
		finder.Add(events[:min(piece, len(events))])
	}
	finder.Close()
	return rows
}

// outline gives rows as "1 setup, 20 training".
func outline(rows []store.Step) string {
	var parts []string
	count := 0
	for i, row := range rows {
		if count++; i+1 == len(rows) || rows[i+1].Kind != row.Kind {
			parts = append(parts, fmt.Sprint(count, " ", row.Kind))
			count = 0
		}
	}
	return strings.Join(parts, ", ")
}

func evaluate(m *synth.Model, batches int) {
	for range batches {
		m.Drop(m.Forward(30, 2*MiB, 0)...)
	}
}

// decode runs a decoder whose every line is inside the loop over its layers.
func decode(j *synth.Job, layers, tokens int) {
	j.Model(layers, MiB)
	caches := make([]store.Event, layers)
	for token := range uint64(tokens) {
		for layer := range caches {
			key := j.Tensor(j.At(20, synth.Module("Linear", 1)), 4096, 0)
			longer := j.Tensor(j.At(21), 4096*(token+1), 0)
			j.Drop(key, caches[layer])
			caches[layer] = longer
		}
	}
}

var loops = map[string]struct {
	program func(*synth.Job)
	want    string
}{
	"training": {func(j *synth.Job) { j.Model(6, 4*MiB).Train(20, MiB) }, "1 setup, 20 training"},
	"gradient accumulation": {func(j *synth.Job) {
		m := j.Model(6, 4*MiB)
		for range 10 {
			m.Step(MiB, MiB, MiB, MiB)
		}
	}, "1 setup, 10 training"},
	"epochs with evaluation": {func(j *synth.Job) {
		m := j.Model(6, 4*MiB)
		for range 2 {
			m.Train(12, MiB)
			evaluate(m, 5)
		}
	}, "1 setup, 12 training, 5 evaluation, 12 training, 5 evaluation"},
	"rollouts, then training on them": {func(j *synth.Job) {
		m := j.Model(3, 4*MiB)
		for range 2 {
			var kept []store.Event
			for range 120 {
				kept = append(kept, m.Forward(30, MiB, 0)...)
			}
			m.Train(3, 2*MiB)
			m.Drop(kept...)
		}
	}, "1 setup, 120 iteration, 3 training, 120 evaluation, 3 training"},
	"a line that allocates before the model and after it": {func(j *synth.Job) {
		j.Model(3, 4*MiB)
		for range 20 {
			j.Drop(j.Tensor(j.At(20), MiB, 0), j.Tensor(j.At(20, synth.Module("Linear", 1)), MiB, 0))
			j.Drop(j.Tensor(j.At(20), 512, 0), j.Tensor(j.At(20), 1024, 0))
		}
	}, "1 setup, 21 iteration"},
	"frames, each with a loop over tiles": {func(j *synth.Job) {
		j.Malloc(1, 64*MiB)
		for range 30 {
			frame := j.Malloc(2, 8*MiB)
			for range 16 {
				j.Drop(j.Malloc(3, MiB))
			}
			j.Drop(frame)
		}
	}, "1 setup, 30 iteration"},
	"epochs of hundreds of steps": {func(j *synth.Job) {
		for range 3 {
			order := j.Malloc(1, MiB)
			for range 200 {
				j.Drop(j.Malloc(2, 8*MiB))
			}
			j.Drop(order)
		}
	}, "1 setup, 600 iteration"},
	"work that comes every tenth step": {func(j *synth.Job) {
		for step := range 50 {
			j.Drop(j.Malloc(1, 8*MiB))
			if step%10 == 9 {
				j.Drop(j.Malloc(2, MiB))
			}
		}
	}, "50 iteration"},
	"a cache for each layer, and no loop": {func(j *synth.Job) {
		for range 12 {
			j.Malloc(1, 8*MiB)
		}
		j.Malloc(2, MiB)
		j.Malloc(3, MiB)
		j.Malloc(4, MiB)
	}, "1 setup"},
	"a shallow decoder": {func(j *synth.Job) { decode(j, 4, 90) }, "1 setup, 90 iteration"},
	"a deep decoder":    {func(j *synth.Job) { decode(j, 80, 12) }, "1 setup, 12 iteration"},
	"a decoder with a fixed cache": {func(j *synth.Job) {
		for token := range uint64(40) {
			for range 8 {
				j.Drop(j.Malloc(1, 4096*(token+1)))
			}
			j.Drop(j.Malloc(2, MiB))
		}
	}, "40 iteration"},
	"a window over the last frames": {func(j *synth.Job) {
		var window [8]store.Event
		for frame := range 80 {
			next := j.Malloc(1, MiB)
			j.Drop(window[frame%8])
			window[frame%8] = next
		}
	}, "80 iteration"},
	"a slow pass through a long sequence": {func(j *synth.Job) {
		j.Tick = 20 * time.Millisecond
		m := j.Model(1, 4*MiB)
		for range 2 {
			var states []store.Event
			for range 300 {
				sum := j.Tensor(j.At(20, synth.Module("Linear", 1)), MiB, store.Grad)
				states = append(states, j.Tensor(j.At(20), MiB, store.Grad))
				j.Drop(sum)
			}
			m.Backward(states)
			m.Update()
			m.ZeroGrad()
		}
	}, "1 setup, 2 training"},
	"steps that the program marks": {func(j *synth.Job) {
		for step := range uint64(3) {
			j.Add(store.Event{Op: store.StepMark, Bytes: 500 + step})
			for range 20 {
				j.Drop(j.Malloc(1, MiB))
			}
		}
	}, "3 marked"},
}

func TestLoopsAreFoundWhateverTheirShape(t *testing.T) {
	for name, loop := range loops {
		t.Run(name, func(t *testing.T) {
			j := synth.NewJob()
			loop.program(j)
			rows := rowsOf(j.Script, len(j.Events))
			if got := outline(rows); got != loop.want {
				t.Errorf("the rows are %s, want %s", got, loop.want)
			}
			if piecemeal := rowsOf(j.Script, 7); fmt.Sprint(piecemeal) != fmt.Sprint(rows) {
				t.Errorf("fed in pieces, the rows are %s", outline(piecemeal))
			}
			wantPartition(t, j.Events, rows)
		})
	}
}

// wantPartition checks that every request is in exactly one of its process's rows.
func wantPartition(t *testing.T, events []store.Event, rows []store.Step) {
	t.Helper()
	asked, counted := map[store.ProcessID]uint64{}, map[store.ProcessID]uint64{}
	for _, e := range events {
		if e.Op == store.Alloc && steps.InUse(&e) && e.Flags&store.Restored == 0 {
			asked[e.Process] += e.Bytes
		}
	}
	last := map[store.ProcessID]store.Step{}
	for _, row := range rows {
		if before, any := last[row.Process]; any && (row.First <= before.Last || row.Row != before.Row+1) {
			t.Fatalf("%+v follows %+v", row, before)
		}
		last[row.Process] = row
		for _, card := range row.Cards {
			counted[row.Process] += card.Allocated
		}
	}
	if fmt.Sprint(asked) != fmt.Sprint(counted) {
		t.Errorf("the processes asked for %v, and their rows hold %v", asked, counted)
	}
}

func TestRowsPartitionAnyRun(t *testing.T) {
	for seed := range uint64(10) {
		c := synth.NewChaos(seed)
		c.Make(10_000)
		wantPartition(t, c.Events, rowsOf(c.Script, 100))
	}
}

func TestAStepHasItsFloorPeakAndPasses(t *testing.T) {
	j := synth.NewJob()
	m := j.Model(4, 10*MiB)
	for range 5 {
		m.Step(100*MiB, 100*MiB, 100*MiB)
	}
	const (
		lasting = 3 * 4 * 10 * MiB // weights and two moments
		// In a later micro-batch: the gradients, the input and four outputs, and the first layer of backward.
		peak = lasting + 4*10*MiB + 5*100*MiB + 100*MiB + 10*MiB
	)
	for _, row := range rowsOf(j.Script, 64)[2:] {
		if on := row.On(0); on.Floor != lasting || on.Peak != peak || row.Passes != 3 || row.Number != row.Row {
			t.Errorf("the row is %+v, want a floor of %d and a peak of %d", row, lasting, peak)
		}
	}
}

func TestStepsAreFoundWithoutStacks(t *testing.T) {
	j := synth.NewJob()
	j.Model(6, 4*MiB).Train(20, MiB)
	for i := range j.Events {
		j.Events[i].Stack = store.NoStack
	}
	if rows := rowsOf(j.Script, 64); rows[len(rows)-1].Number != 20 || rows[len(rows)-1].Kind != store.Training {
		t.Errorf("the rows are %s", outline(rows))
	}
}

func TestAJobThatDiesInItsFirstBatchOfEvaluationIsThere(t *testing.T) {
	m := synth.NewJob().Model(6, 4*MiB)
	m.Train(10, MiB)
	m.Forward(30, 2000*MiB, store.Grad)
	if got := outline(rowsOf(m.Script, 64)); got != "1 setup, 10 training, 1 evaluation" {
		t.Errorf("the rows are %s", got)
	}
}
