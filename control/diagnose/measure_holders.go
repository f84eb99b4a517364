package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/store"
)

// sampleAt returns the last view that NVML gave of a card by a time, or else its first.
func (h *holding) sampleAt(card store.CardID, at time.Duration) *store.Sample {
	before, after := h.Run.SamplesAround(card, at)
	return cmp.Or(before, after)
}

// neighbours returns the other jobs' processes on the card, the largest first. NVML's list is believed
// only if it adds up to what they are known to hold: it may be stale, or take the job for a stranger.
func (f *facts) neighbours() []store.Tenant {
	before, after := f.Run.SamplesAround(f.card, f.failure.Time)
	for _, sample := range []*store.Sample{before, after} {
		if sample == nil {
			continue
		}
		tenants := slices.DeleteFunc(slices.Clone(sample.Tenants), func(t store.Tenant) bool {
			return t.Process != 0 || t.Bytes == store.Unknown
		})
		var listed uint64
		for _, tenant := range tenants {
			listed += tenant.Bytes
		}
		if share := ratio(listed, f.room.others); share > 0.7 && share < 1.05 {
			slices.SortStableFunc(tenants, func(a, b store.Tenant) int { return cmp.Compare(b.Bytes, a.Bytes) })
			return tenants
		}
	}
	return nil
}

// othersAt returns what NVML saw other jobs hold on the card. It is not known where the job's own
// processes cannot be told from theirs, as inside a container.
func (h *holding) othersAt(at time.Duration) (bytes uint64, known bool) {
	bytes = h.Run.OtherBytes(h.State, replay.Moment{Time: at}, h.card)
	if bytes == store.Unknown {
		return 0, false
	}
	return bytes, true
}

// othersArrived is how much other jobs have taken since the process began its steps.
func (f *facts) othersArrived() uint64 {
	first := slices.IndexFunc(f.process.Rows, func(row store.Step) bool { return row.Kind != store.Setup })
	if first < 0 || !f.stepsDone() {
		return 0
	}
	then, known := f.othersAt(f.process.Rows[first].Start)
	if !known {
		// The most that the process ever held was free then.
		var held uint64
		for _, row := range f.process.Rows {
			if on := row.On(f.card); on != nil {
				held = max(held, on.Held)
			}
		}
		return min(f.room.others, less(held, f.room.capacity()))
	}
	return less(f.room.others, then)
}

// otherCard is a card that the process could have used.
type otherCard struct {
	id          store.CardID
	total, free uint64
}

// roomiestCard returns the other card with the most free memory, or nil if none is known.
func (f *facts) roomiestCard() *otherCard {
	var best *otherCard
	for i, card := range f.Run.Run.Cards {
		id := store.CardID(i)
		if id == f.card {
			continue
		}
		free := less(card.TotalBytes, f.State.Card(id).Usage)
		if sample := f.sampleAt(id, f.failure.Time); sample != nil {
			free = min(free, sample.FreeBytes)
		}
		if best == nil || free > best.free {
			best = &otherCard{id: id, total: card.TotalBytes, free: free}
		}
	}
	return best
}

// blame weighs memory that is held outside the failing allocator: held in all, and arrived since the
// steps began. The holder is the cause if the step would fit without it, unless the job itself changed
// by more.
func (f *facts) blame(held, arrived uint64) (decisive bool, confidence Confidence) {
	// An estimate of the step's peak may be a sixth too high; a large holder gets the benefit of more.
	slack := f.need / 6
	if f.matters(held, 4) {
		slack = f.need / 3
	}
	if !f.profile.estimated {
		slack = 0
	}
	switch {
	case held+slack < f.deficit() || held < less(f.atLeast, f.room.capacity()):
		return false, Low
	case arrived == 0 && !f.matters(held, 10):
		return false, Low
	}

	var own uint64
	grower, g := f.grower()
	doubtful := g.bytes > 0 && g.bytes < held && grower.mayBeSetUp(g)
	if f.covers(g.bytes) && !doubtful {
		own = g.bytes
	}
	if f.outlier.isSpike && (f.outlier.overLargest >= 2 || !f.matters(held, 4)) {
		own = max(own, f.outlier.bytes)
	}
	if own > arrived && (f.matters(own, 20) || !f.matters(held, 4)) {
		return false, Low
	}
	bounded := max(f.changes.carriedBytes(), f.changes.stateBytes())
	if f.deficit() == 0 {
		bounded = max(bounded, f.room.idle)
	}
	if bounded > held && !f.matters(held, 3) {
		return false, Low
	}
	return true, confidenceIf(!doubtful && held >= f.deficit() && (f.matters(held, 4) || arrived >= max(f.deficit(), held/2)))
}
