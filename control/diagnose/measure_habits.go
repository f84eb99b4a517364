package diagnose

import (
	"github.com/cudaguard/cudaguard/control/scene"
	"github.com/cudaguard/cudaguard/control/steps"
	"github.com/cudaguard/cudaguard/store"
)

// use is what one stack did in one step.
type use struct {
	row          int    // a place in the process's Rows
	largest, sum uint64 // of its requests
	live, peak   uint64 // what those requests held: at the end, and at most
}

// habit is what one stack has done on the card.
type habit struct {
	tally   store.StackTally
	earlier []use // in the recent steps in which it ran
	now     use   // in the step under way, with the request that failed
}

func (h *habit) usual(field func(*use) uint64) uint64 {
	values := make([]uint64, len(h.earlier))
	for i := range h.earlier {
		values[i] = field(&h.earlier[i])
	}
	return median(values)
}

func (h *habit) most(field func(*use) uint64) (most uint64) {
	for i := range h.earlier {
		most = max(most, field(&h.earlier[i]))
	}
	return most
}

func largestOf(u *use) uint64 { return u.largest }
func sumOf(u *use) uint64     { return u.sum }
func peakHeld(u *use) uint64  { return u.peak }

func (u *use) add(bytes uint64) {
	u.largest = max(u.largest, bytes)
	u.sum += bytes
	u.live += bytes
	u.peak = max(u.peak, u.live)
}

// habit never returns nil.
func (h *holding) habit(block *store.Event) *habit {
	if found := h.habits[block.Stack]; found != nil {
		return found
	}
	return &habit{}
}

// isNew reports whether a block's stack first ran at or after an event.
func (h *holding) isNew(block *store.Event, since uint64) bool {
	tally := &h.habit(block).tally
	return tally.Allocations == 0 || tally.First >= since
}

func (h *holding) measureHabits() map[store.StackID]*habit {
	habits := map[store.StackID]*habit{}
	of := func(stack store.StackID) *habit {
		if habits[stack] == nil {
			habits[stack] = &habit{}
		}
		return habits[stack]
	}
	for _, tally := range h.State.Stacks() {
		if tally.Process == h.process.ID && tally.Card == h.card && !tally.Framework {
			of(tally.Stack).tally = tally
		}
	}
	rows := h.process.Rows
	for place := range rows {
		row := &rows[place]
		current := place == len(rows)-1
		if !current && (row.Kind == store.Setup || !h.process.Covers(row.First)) {
			continue
		}
		for _, e := range h.process.Between(row.First, row.Last+1) {
			if e.Card != h.card || !steps.InUse(&e) || !scene.IsRequest(&e) && (e.Op != store.Free || e.Birth < row.First) {
				continue
			}
			u := of(e.Stack).useIn(place, current)
			if e.Op == store.Alloc {
				u.add(e.Bytes)
			} else {
				u.live = less(u.live, e.Bytes)
			}
		}
	}
	if h.wanted != nil {
		of(h.wanted.Stack).now.add(h.wanted.Bytes)
	}
	return habits
}

func (h *habit) useIn(row int, current bool) *use {
	if current {
		return &h.now
	}
	if n := len(h.earlier); n == 0 || h.earlier[n-1].row != row {
		h.earlier = append(h.earlier, use{row: row})
	}
	return &h.earlier[len(h.earlier)-1]
}

// byStack groups blocks, keeping their order and that of the stacks' first blocks.
func byStack(blocks []*store.Event) [][]*store.Event {
	places := map[store.StackID]int{}
	var groups [][]*store.Event
	for _, block := range blocks {
		place, seen := places[block.Stack]
		if !seen {
			place = len(groups)
			places[block.Stack] = place
			groups = append(groups, nil)
		}
		groups[place] = append(groups[place], block)
	}
	return groups
}
