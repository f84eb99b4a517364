package page

import (
	"cmp"
	"slices"
	"time"

	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/store"
)

// The run's stored timeline has a point for each thousandth of its time. That is too coarse for the steps
// before a failure, and for a short run, so those events are replayed.
const (
	wholeReplay  = 2_000_000
	eventsBefore = 600_000
	eventsAfter  = 100_000
)

// mark is a moment that is worth a point of a card's timeline.
type mark struct {
	card  store.CardID
	index uint64
	time  time.Duration
	inUse uint64
	dip   uint64 // how much less was in use nearby, at moments that have no mark
}

// window is the events from one Index up to another.
type window struct{ from, to uint64 }

func (w window) holds(index uint64) bool { return w.from < index && index <= w.to }

// detailWindow is the events around a moment that are replayed. None of them was thinned.
func detailWindow(run *replay.Run, around uint64) window {
	w := window{0, cmp.Or(run.Summary.WindDown, run.Summary.Events)}
	around = min(around, w.to)
	if w.to > wholeReplay {
		w = window{around - min(around, eventsBefore), min(w.to, around+eventsAfter)}
	}
	for _, span := range run.Thinned() {
		if span.End <= around {
			w.from = max(w.from, span.End)
		} else {
			w.to = min(w.to, span.First)
		}
	}
	return window{w.from, max(w.from, w.to)}
}

// walk calls visit with the state after each event of a window.
func walk(run *replay.Run, w window, visit func(*replay.State, *store.Event)) error {
	if w.from >= w.to {
		return nil
	}
	state, err := run.At(w.from)
	if err != nil {
		return err
	}
	for events, err := range run.Events(w.from, w.to) {
		if err != nil {
			return err
		}
		for i := range events {
			state.Apply(events[i : i+1])
			visit(state, &events[i])
		}
	}
	return nil
}

// bucket is a card's extremes over some neighbouring events.
type bucket struct {
	first, lowest, highest, fullest, last mark
	usage                                 uint64 // at fullest
	travel                                uint64 // all of its rises and falls together
}

// marks gives the bucket's extremes. Where memory went up and down many times, a point for the lowest
// would draw one slow wave that never was, so that becomes the dip of the others.
func (b *bucket) marks() []mark {
	if b.travel <= 4*(b.highest.inUse-b.lowest.inUse) {
		return []mark{b.lowest, b.highest, b.fullest}
	}
	b.highest.dip, b.fullest.dip = b.highest.inUse-b.lowest.inUse, b.fullest.inUse-b.lowest.inUse
	return []mark{b.highest, b.fullest}
}

// findMarks cuts a window into about so many buckets, by events and by time, and marks the extremes of
// each. So no peak is lost, however brief.
func findMarks(run *replay.Run, w window, buckets int) ([]mark, error) {
	var marks []mark
	var open [256]*bucket
	mostEvents := (w.to-min(w.from, w.to))/uint64(buckets) + 1
	longest := run.Summary.Time/time.Duration(buckets) + time.Millisecond

	follow := func(state *replay.State, tally store.CardTally) {
		m := mark{card: tally.Card, index: state.Index, time: state.Time, inUse: tally.InUse.Live}
		b := open[m.card]
		if b != nil && (m.index-b.first.index >= mostEvents || m.time-b.first.time >= longest) {
			marks = append(marks, b.marks()...)
			if m.time-b.last.time >= longest {
				marks = append(marks, b.last) // the level during a pause
			}
			b = nil
		}
		if b == nil {
			open[m.card] = &bucket{first: m, lowest: m, highest: m, fullest: m, last: m, usage: tally.Usage}
			return
		}
		b.travel += max(m.inUse, b.last.inUse) - min(m.inUse, b.last.inUse)
		b.last = m
		if m.inUse < b.lowest.inUse {
			b.lowest = m
		}
		if tally.Usage > b.usage || tally.Usage == b.usage && m.inUse > b.fullest.inUse {
			b.fullest, b.usage = m, tally.Usage
		}
		if m.inUse > b.highest.inUse {
			b.highest = m
		}
	}
	err := walk(run, w, func(state *replay.State, e *store.Event) {
		switch e.Op {
		case store.Alloc, store.Free, store.Overhead, store.Failure:
			follow(state, state.Card(e.Card))
		case store.Exit:
			for _, tally := range state.Cards() {
				follow(state, tally)
			}
		}
	})
	for _, b := range open {
		if b != nil {
			marks = append(append(marks, b.marks()...), b.last)
		}
	}
	return inOrder(marks), err
}

func inOrder(marks []mark) []mark {
	order := func(a, b mark) int { return cmp.Or(cmp.Compare(a.index, b.index), cmp.Compare(a.card, b.card)) }
	slices.SortStableFunc(marks, order)
	return slices.CompactFunc(marks, func(a, b mark) bool { return order(a, b) == 0 })
}

// split is what is in use on one card, by stack and by stream.
type split struct {
	stacks  map[store.StackID]uint64
	streams map[streamKey]uint64
}

func (s *split) count(e *store.Event) {
	if replay.Carved(e) {
		return
	}
	if s.stacks == nil {
		s.stacks, s.streams = map[store.StackID]uint64{}, map[streamKey]uint64{}
	}
	change := e.Bytes
	if e.Op == store.Free {
		change = -change
	}
	add(s.stacks, e.Stack, change)
	add(s.streams, streamKey{e.Process, e.Stream}, change)
}

func add[K comparable](sums map[K]uint64, key K, change uint64) {
	if sums[key] += change; sums[key] == 0 {
		delete(sums, key)
	}
}

// sliceMarks gives each mark of a window, which must be in order, as a slice of one event.
func sliceMarks(run *replay.Run, w window, marks []mark, take func(*store.Slice)) error {
	var splits *[256]split
	return walk(run, w, func(state *replay.State, e *store.Event) {
		switch {
		case splits == nil || e.Op == store.Exit:
			splits = new([256]split)
			for block := range state.Live() {
				splits[block.Card].count(block)
			}
		case e.Op == store.Alloc || e.Op == store.Free:
			splits[e.Card].count(e)
		}
		for ; len(marks) > 0 && marks[0].index <= state.Index; marks = marks[1:] {
			tally := state.Card(marks[0].card)
			inUse := tally.InUse.Live
			slice := store.Slice{
				Card: tally.Card, Start: e.Time, End: e.Time, PeakTime: e.Time, PeakAt: e.Index,
				Floor: inUse - marks[0].dip, Last: inUse, Peak: inUse, Driver: tally.Layers[store.Driver].Live, Usage: tally.Usage,
			}
			for stack, bytes := range splits[tally.Card].stacks {
				slice.Stacks = append(slice.Stacks, store.StackShare{Stack: stack, Bytes: bytes})
			}
			for key, bytes := range splits[tally.Card].streams {
				slice.Streams = append(slice.Streams, store.StreamShare{Process: key.process, Stream: key.stream, Bytes: bytes})
			}
			// The catalog numbers what it meets, and a run should always give the same page.
			slices.SortFunc(slice.Stacks, func(a, b store.StackShare) int { return cmp.Compare(a.Stack, b.Stack) })
			slices.SortFunc(slice.Streams, func(a, b store.StreamShare) int {
				return cmp.Or(cmp.Compare(a.Process, b.Process), cmp.Compare(a.Stream, b.Stream))
			})
			take(&slice)
		}
	})
}
