package replay_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/rig"
	"github.com/cudaguard/cudaguard/testdata/synth"
)

type streamKey struct {
	Process store.ProcessID
	Card    store.CardID
	Stream  store.StreamID
	Layer   store.Layer
}

// model is replay done the plain way: maps, and sums made afresh.
type model struct {
	live     map[uint64]store.Event
	streams  map[streamKey]store.Tally
	overhead map[streamKey]store.Event
	inUse    uint64
	peak     uint64
}

func modelOf(events []store.Event) *model {
	m := &model{live: map[uint64]store.Event{}, streams: map[streamKey]store.Tally{}, overhead: map[streamKey]store.Event{}}
	m.apply(events)
	return m
}

func counted(e *store.Event) bool { return e.Card != store.NoCard && !replay.Carved(e) }

func (m *model) remove(block store.Event, frees uint64) {
	key := streamKey{block.Process, block.Card, block.Stream, block.Layer}
	tally := m.streams[key]
	tally.Live -= block.Bytes
	tally.Frees += frees
	m.streams[key] = tally
	delete(m.live, block.Birth)
	if counted(&block) {
		m.inUse -= block.Bytes
	}
}

func (m *model) apply(events []store.Event) {
	for _, e := range events {
		switch e.Op {
		case store.Alloc:
			key := streamKey{e.Process, e.Card, e.Stream, e.Layer}
			tally := m.streams[key]
			tally.Live += e.Bytes
			tally.Allocations++
			if tally.Live > tally.Peak {
				tally.Peak, tally.PeakAt = tally.Live, e.Index
			}
			m.streams[key], m.live[e.Birth] = tally, e
			if counted(&e) {
				m.inUse += e.Bytes
				m.peak = max(m.peak, m.inUse)
			}
		case store.Free:
			m.remove(e, 1)
		case store.Overhead:
			m.overhead[streamKey{Process: e.Process, Card: e.Card}] = e
		case store.Exit:
			maps.DeleteFunc(m.overhead, func(key streamKey, _ store.Event) bool { return key.Process == e.Process })
			for _, block := range m.live {
				if block.Process == e.Process {
					m.remove(block, 0)
				}
			}
		}
	}
}

// usage is a card's driver blocks, rounding, contexts and idle pools.
func (m *model) usage(card store.CardID) (bytes uint64) {
	pooled := map[store.ProcessID]uint64{}
	for _, b := range m.live {
		if b.Card == card && b.Layer == store.Driver {
			bytes += b.Bytes + uint64(b.Padding)
			if b.Kind == store.Async && b.Flags&store.Graph == 0 {
				pooled[b.Process] += b.Bytes
			}
		}
	}
	for key, e := range m.overhead {
		if key.Card == card {
			bytes += e.ContextBytes() + max(e.PoolBytes(), pooled[key.Process]) - pooled[key.Process]
		}
	}
	return bytes
}

func (m *model) check(t *testing.T, state *replay.State) {
	t.Helper()
	blocks := slices.SortedFunc(maps.Values(m.live), func(a, b store.Event) int { return cmp.Compare(a.Birth, b.Birth) })
	if !slices.Equal(blocks, state.Blocks()) {
		t.Fatalf("live set after %d events (-model +replay):\n%s", state.Index, gocmp.Diff(blocks, state.Blocks()))
	}
	streams := map[streamKey]store.Tally{}
	for _, h := range state.Holders() {
		for _, stream := range h.Streams {
			for layer, tally := range stream.Layers {
				if tally.Allocations > 0 {
					streams[streamKey{h.Process, h.Card, stream.Stream, store.Layer(layer)}] = tally
				}
			}
		}
	}
	if !maps.Equal(m.streams, streams) {
		t.Fatalf("streams after %d events (-model +replay):\n%s", state.Index, gocmp.Diff(m.streams, streams))
	}
	for _, card := range state.Cards() {
		if want := m.usage(card.Card); card.Usage != want {
			t.Fatalf("after %d events card %d has usage %d, want %d", state.Index, card.Card, card.Usage, want)
		}
	}
}

// recordChaos stores a random run, with commits at random places. At some of them the recorder stops,
// losing what it was given since, and another resumes.
func recordChaos(t *testing.T, seed uint64, count int, options store.Options) (*replay.Run, []store.Event) {
	chaos := synth.NewChaos(seed)
	recorder := chaos.Create(t, t.TempDir(), options)
	var all []store.Event
	for len(all) < count {
		chaos.Make(chaos.Random.IntN(count / 8))
		all = append(all, chaos.Events...)
		chaos.Feed(recorder)
		cursor := fmt.Append(nil, len(all))
		recorder.Commit(chaos.Run, cursor)
		if chaos.Random.IntN(3) > 0 {
			continue
		}
		chaos.Make(1000)
		recorder.Add(chaos.Events)
		if err := recorder.Abandon(); err != nil {
			t.Fatal(err)
		}
		resumed, old, err := replay.Resume(recorder.Path(), options)
		if err != nil {
			t.Fatal(err)
		}
		if string(old.Cursor) != string(cursor) || old.Summary.Events != uint64(len(all)) {
			t.Fatalf("resumed at event %d with cursor %q, want %q", old.Summary.Events, old.Cursor, cursor)
		}
		recorder = resumed
	}
	all = append(all, chaos.Events...)
	return synth.Open(t, chaos.Finish(t, recorder)), all
}

func TestReplayAgreesWithAPlainModel(t *testing.T) {
	checkpoints := 0
	for seed := range uint64(rig.Rounds(3)) {
		// The bound is only there to make chunks and checkpoints frequent.
		run, all := recordChaos(t, seed, 40_000, store.Options{MaxSize: 2 << 20})
		if len(run.Thinned()) > 0 {
			t.Fatalf("seed %d: %d spans were thinned", seed, len(run.Thinned()))
		}
		checkpoints += len(run.Checkpoints())
		var read []store.Event
		for events, err := range run.Events(0, store.Unlimited) {
			if err != nil {
				t.Fatal(err)
			}
			read = append(read, events...)
		}
		if !slices.Equal(all, read) {
			t.Fatalf("seed %d: the events read differ from those written", seed)
		}
		m := modelOf(nil)
		for at := 0; at < len(all); at += 3001 {
			state, err := run.At(uint64(at))
			if err != nil {
				t.Fatal(err)
			}
			m.check(t, state)
			m.apply(all[at:min(at+3001, len(all))])
		}
		if got := modelOf(all[:run.Summary.PeakIndex]).inUse; got != m.peak {
			t.Errorf("seed %d: %d bytes are in use at the peak, want %d", seed, got, m.peak)
		}
	}
	if checkpoints == 0 {
		t.Error("no run had a checkpoint to replay from")
	}
}

func TestThinningKeepsTheBoundAndTheMomentsThatMatter(t *testing.T) {
	run, all := recordChaos(t, 7, 300_000, store.Options{MaxSize: store.MinRunSize + store.MinRunSize/2})
	if info, err := os.Stat(run.Path()); err != nil || uint64(info.Size()) > store.MinRunSize+store.MinRunSize/2 {
		t.Fatalf("the file has %d bytes (%v)", info.Size(), err)
	}
	spans := run.Thinned()
	if len(spans) == 0 || spans[0].First == 0 {
		t.Fatalf("thinned %v; want some, and not the start", spans)
	}
	if _, err := run.At(spans[0].First + 10); !errors.Is(err, replay.ErrThinned) {
		t.Errorf("a thinned moment gave %v", err)
	}
	near, err := run.Near(spans[0].First + 10)
	if err != nil {
		t.Fatal(err)
	}
	states := []*replay.State{near}
	for _, name := range []string{"event:100", "first-oom", "peak", "oom", "crossing", fmt.Sprint("event:", len(all))} {
		_, state := stateAt(t, run, name)
		states = append(states, state)
	}
	slices.SortFunc(states, func(a, b *replay.State) int { return cmp.Compare(a.Index, b.Index) })
	m, applied := modelOf(nil), uint64(0)
	for _, state := range states {
		m.apply(all[applied:state.Index])
		applied = state.Index
		m.check(t, state)
	}
}

func TestSlicesSplitTheirPeaksExactly(t *testing.T) {
	run, all := recordChaos(t, 11, 60_000, store.Options{})
	timeline := run.Timeline()
	slices.SortFunc(timeline, func(a, b store.Slice) int { return cmp.Compare(a.PeakAt, b.PeakAt) })
	if len(timeline) < 500 {
		t.Fatalf("only %d slices", len(timeline))
	}
	m, applied := modelOf(nil), uint64(0)
	for _, slice := range timeline {
		m.apply(all[applied : slice.PeakAt+1])
		applied = slice.PeakAt + 1
		stacks, streams := map[store.StackID]uint64{}, map[streamKey]uint64{}
		var sum uint64
		for _, b := range m.live {
			if b.Card == slice.Card && !replay.Carved(&b) && b.Bytes > 0 {
				stacks[b.Stack] += b.Bytes
				streams[streamKey{Process: b.Process, Stream: b.Stream}] += b.Bytes
				sum += b.Bytes
			}
		}
		same := sum == slice.Peak && len(stacks) == len(slice.Stacks) && len(streams) == len(slice.Streams)
		for _, share := range slice.Stacks {
			same = same && stacks[share.Stack] == share.Bytes
		}
		for _, share := range slice.Streams {
			same = same && streams[streamKey{Process: share.Process, Stream: share.Stream}] == share.Bytes
		}
		if !same {
			t.Fatalf("slice %+v\nwant %d bytes in %v and %v", slice, sum, stacks, streams)
		}
	}
}

func stateAt(t *testing.T, run *replay.Run, name string) (replay.Moment, *replay.State) {
	t.Helper()
	moment, err := run.Moment(name)
	if err != nil {
		t.Fatalf("--at %s: %v", name, err)
	}
	state, err := run.State(moment)
	if err != nil {
		t.Fatalf("--at %s: %v", name, err)
	}
	return moment, state
}

func BenchmarkRecord(b *testing.B) {
	trainer := synth.Training{Vary: true}.Begin()
	recorder := trainer.Create(b, b.TempDir(), store.Options{})
	b.ResetTimer()
	for trainer.Count < uint64(b.N) {
		b.StopTimer()
		for range 4 {
			trainer.Step()
		}
		b.StartTimer()
		trainer.Feed(recorder)
	}
	b.StopTimer()
	trainer.Finish(b, recorder)
}
