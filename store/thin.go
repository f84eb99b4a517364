package store

import (
	"cmp"
	"math"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"
)

// A stretch is a checkpoint and the chunks up to the next. Thinning takes whole stretches' chunks, so a
// moment can either be replayed exactly or not at all.
type stretch struct {
	Span
	checkpoint *record // nil for the first
	chunks     []*record
	worth      worth
	distance   uint64 // in events, from the start or to a moment that it leads up to; 0 if it is ordinary
}

// worth says how late a stretch is thinned. Among equals the most distant goes first, then the oldest.
type worth int

const (
	ordinary  worth = iota
	leadUp          // the minutes before a failure or before now, and the lesser failures themselves
	context         // the first steps and those just before a moment, which the diagnosis reads
	fatal           // a failure that may yet turn out to be the one that the job died of
	essential       // the start, the peak, the chief failures and the end: never thinned
)

const (
	leadUpTime    = 5 * time.Minute
	contextEvents = 300_000
)

// pins are the moments of a run that thinning spares.
type pins struct {
	peak     uint64
	windDown uint64
	chief    []Mark   // the first failure, the final one, the latest, the latest crossing, and now
	fatal    []uint64 // the other failures that are Final
	lesser   []uint64 // the other failures and crossings
}

func pinsOf(head *Head) pins {
	summary := &head.Summary
	p := pins{peak: summary.PeakIndex, windDown: cmp.Or(summary.WindDown, summary.Events)}
	p.chief = append(p.chief, Mark{summary.Events, summary.Time})
	final := head.Final()
	episodes := slices.Concat(head.Failures, head.Crossings)
	for i, episode := range episodes {
		if i == 0 {
			p.chief = append(p.chief, Mark{episode.First.Index, episode.First.Time})
		}
		switch {
		case i == 0, final != nil && episode == *final, i == len(head.Failures)-1, i == len(episodes)-1:
			p.chief = append(p.chief, Mark{episode.Event.Index, episode.Event.Time})
		case episode.Outcome == Final:
			p.fatal = append(p.fatal, episode.Event.Index)
		default:
			p.lesser = append(p.lesser, episode.Event.Index)
		}
	}
	return p
}

func (p *pins) worthOf(s Span) worth {
	holds := func(index uint64) bool { return s.First <= index && index <= s.End }
	precedes := func(index uint64) bool { return s.First <= index && index-min(index, contextEvents) < s.End }
	anyChief := func(test func(Mark) bool) bool { return slices.ContainsFunc(p.chief, test) }
	switch {
	case s.First == 0 || holds(p.peak) || s.End >= p.windDown || anyChief(func(m Mark) bool { return holds(m.Index) }):
		return essential
	case slices.ContainsFunc(p.fatal, holds):
		return fatal
	case s.First < contextEvents || precedes(p.peak) || anyChief(func(m Mark) bool { return precedes(m.Index) }):
		return context
	case slices.ContainsFunc(p.lesser, holds),
		anyChief(func(m Mark) bool { return s.From <= m.Time && m.Time-leadUpTime <= s.Until }):
		return leadUp
	}
	return ordinary
}

func (p *pins) distanceOf(s Span) uint64 {
	distance := s.First
	for _, m := range append([]Mark{{Index: p.peak}}, p.chief...) {
		if m.Index >= s.First {
			distance = min(distance, m.Index-min(m.Index, s.End))
		}
	}
	return distance
}

func stretchesOf(chunks, checkpoints []*record, keep pins) []*stretch {
	all := []*stretch{{}}
	for _, checkpoint := range checkpoints {
		all = append(all, &stretch{checkpoint: checkpoint, Span: Span{First: checkpoint.key.major, From: fromMillis(checkpoint.key.minor)}})
	}
	for i, s := range all {
		next := uint64(math.MaxUint64)
		if i+1 < len(all) {
			next = all[i+1].First
		}
		s.End, s.Until = s.First, s.From
		for ; len(chunks) > 0 && chunks[0].key.major < next; chunks = chunks[1:] {
			s.chunks = append(s.chunks, chunks[0])
			s.End, s.Until = chunks[0].key.major+chunks[0].count, fromMillis(chunks[0].last)
		}
		if s.worth = keep.worthOf(s.Span); s.worth != ordinary {
			s.distance = keep.distanceOf(s.Span)
		}
	}
	return all
}

func bytesOf(records ...*record) (bytes uint64) {
	for _, r := range records {
		if r != nil {
			bytes += labelBytes + uint64(r.size)
		}
	}
	return bytes
}

// chooseThinning returns the chunks and checkpoints to drop so that the rest fit the budget. A quarter
// of that may go to checkpoints without chunks: they hold every site's figures over the thinned time.
func chooseThinning(chunks, checkpoints []*record, keep pins, budget uint64) (drop []*record) {
	all := stretchesOf(chunks, checkpoints, keep)
	var whole, bare []*stretch
	var wholeBytes, bareBytes uint64
	for _, s := range all {
		if len(s.chunks) > 0 || s.worth == essential {
			whole, wholeBytes = append(whole, s), wholeBytes+bytesOf(s.checkpoint)+bytesOf(s.chunks...)
		} else if s.checkpoint != nil {
			bare, bareBytes = append(bare, s), bareBytes+bytesOf(s.checkpoint)
		}
	}
	slices.SortStableFunc(whole, func(a, b *stretch) int {
		return cmp.Or(cmp.Compare(a.worth, b.worth), cmp.Compare(b.distance, a.distance))
	})
	for _, s := range whole {
		if wholeBytes+min(bareBytes, budget/4) <= budget || s.worth == essential {
			break
		}
		drop = append(drop, s.chunks...)
		wholeBytes -= bytesOf(s.checkpoint) + bytesOf(s.chunks...)
		if s.checkpoint != nil {
			bare, bareBytes = append(bare, s), bareBytes+bytesOf(s.checkpoint)
		}
	}

	room := budget - min(budget, wholeBytes)
	if bareBytes <= room {
		return drop
	}
	// Spread what there is room for evenly over the run.
	slices.SortFunc(bare, func(a, b *stretch) int { return cmp.Compare(a.First, b.First) })
	fit := room / (bareBytes/uint64(len(bare)) + 1)
	spacing := bare[len(bare)-1].First/max(fit, 1) + 1
	kept := uint64(math.MaxUint64)
	for _, s := range bare {
		if size := bytesOf(s.checkpoint); s.First/spacing != kept && size <= room {
			kept, room = s.First/spacing, room-size
		} else {
			drop = append(drop, s.checkpoint)
		}
	}
	return drop
}

// thin deletes records until about `target` bytes of the file are in use.
func (f file) thin(keep pins, target uint64) error {
	_, used := f.sizes()
	return f.Update(func(tx *bolt.Tx) error {
		var lists [buckets][]*record
		var total uint64
		for which := range buckets {
			var err error
			if lists[which], err = f.labels(tx, which); err != nil {
				return err
			}
			total += bytesOf(lists[which]...)
		}
		// Pages are not filled to the brim, so records get the share of the target that they have now.
		budget := uint64(float64(target) * float64(total) / float64(max(used, total)))
		steps, err := thinSteps(lists[stepBucket], budget/4, func(k key) (*record, error) { return get(tx, k) })
		if err == nil {
			err = putAll(tx, steps.changes.sorted())
		}
		if err != nil {
			return err
		}
		fixed := total - bytesOf(lists[chunkBucket]...) - bytesOf(lists[checkpointBucket]...) - steps.saved
		for _, r := range chooseThinning(lists[chunkBucket], lists[checkpointBucket], keep, budget-min(budget, fixed)) {
			if err := put(tx, r); err != nil {
				return err
			}
		}
		return nil
	})
}
