package diagnose

import (
	"slices"
	"time"

	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/control/steps"
	"github.com/cudaguard/cudaguard/store"
)

// growth is the memory of the sites that hold more as the steps go by.
type growth struct {
	blocks []*store.Event
	stacks map[store.StackID]bool
	bytes  uint64 // beyond what one step needs
	// swollen is the part of bytes in blocks that are replaced by larger ones, and transient the part of
	// that which no step keeps.
	swollen, transient uint64
	generations        int    // the most steps that one site has blocks alive from
	since              uint64 // the Index at which it began
	began              time.Duration
}

func (h *holding) measureGrowth() growth {
	g := growth{stacks: map[store.StackID]bool{}, since: h.step.First, began: h.State.Time}
	held := roles.Where(h.old, h.mayAccumulate)
	// Gradients and an optimizer's state come in instalments as layers are unfrozen. They leak only if models do.
	hasWeights := h.bytesOf(roles.Weights) > 0
	isState := func(b *store.Event) bool {
		return h.Is(b, steps.Optimizer) || hasWeights && h.roles.Of(b) == roles.Gradients
	}
	h.addAccumulated(&g, roles.Where(held, func(b *store.Event) bool { return !isState(b) }))
	if slices.ContainsFunc(g.blocks, func(b *store.Event) bool { return h.Is(b, steps.Building) }) {
		h.addAccumulated(&g, roles.Where(held, isState))
	}
	for _, blocks := range byStack(slices.Concat(held, h.asked())) {
		habit := h.habit(blocks[0])
		if g.stacks[blocks[0].Stack] || !habit.swells() {
			continue
		}
		var bytes uint64
		for _, block := range blocks {
			bytes += less(block.Bytes, habit.tally.Smallest)
		}
		g.add(blocks, bytes, habit.tally.First, h.process.Rows[max(h.process.RowOf(habit.tally.First), 0)].Start)
		g.swollen += bytes
		if blocks[0].Birth >= h.step.First {
			g.transient += bytes
		}
	}
	return g
}

func (h *holding) addAccumulated(g *growth, held []*store.Event) {
	for _, blocks := range byStack(held) {
		bytes, generations := h.accumulated(blocks)
		if bytes > g.bytes/8 {
			g.generations = max(g.generations, generations)
		}
		if bytes > 0 {
			g.add(blocks, bytes, blocks[0].Birth, blocks[0].Born)
		}
	}
}

func (g *growth) add(blocks []*store.Event, bytes, since uint64, began time.Duration) {
	if bytes > g.bytes/8 {
		g.since = min(g.since, since)
		g.began = min(g.began, began)
	}
	g.blocks = append(g.blocks, blocks...)
	g.stacks[blocks[0].Stack] = true
	g.bytes += bytes
}

// mayAccumulate keeps a model's state out of the one site that a run without stacks has.
func (h *holding) mayAccumulate(block *store.Event) bool {
	if !h.Is(block, steps.Blind) {
		return true
	}
	role := h.roles.Of(block)
	return role == roles.Kept || role == roles.Host ||
		role == roles.Setup && block.Flags&store.Restored != 0 && h.habit(block).madeSize(block.Bytes)
}

func (h *habit) madeSize(bytes uint64) bool {
	return slices.ContainsFunc(h.earlier, func(u use) bool { return u.largest == bytes || u.live == bytes })
}

// accumulated returns what one site holds from all but the last of the steps in which it ran, and how
// many steps that is. It is nothing if the site has stopped, or if it drops the old as it adds the new.
func (h *holding) accumulated(blocks []*store.Event) (bytes uint64, generations int) {
	var newest, longestPause uint64
	generations = 1
	for i, block := range blocks {
		if i > 0 && h.isLaterGeneration(blocks[i-1], block) {
			generations++
			bytes += newest
			newest = 0
			longestPause = max(longestPause, block.Birth-blocks[i-1].Birth)
		}
		newest += block.Bytes
	}
	habit := h.habit(blocks[0])
	// A model that is made again while one other is alive is carried over; it takes a third to be growth.
	if generations < 2 || generations == 2 && habit.now.sum == 0 && len(h.peers) > 2 {
		return 0, 0
	}
	last := blocks[len(blocks)-1]
	idleRows := len(h.process.Rows) - 1 - h.process.RowOf(last.Birth)
	stopped := idleRows > 2 && h.State.Index-last.Birth > 2*longestPause
	if stopped && len(h.peers) > 0 || h.roseSince(blocks[0]) < bytes/2 {
		return 0, 0
	}
	return bytes, generations
}

// stayedInLoop reports whether a block was made in the loop that is still running.
func (h *holding) stayedInLoop(block *store.Event) bool {
	row := h.process.RowOf(block.Birth)
	return row >= 0 && h.process.Rows[row].Loop == h.step.Loop
}

func (h *holding) isLaterGeneration(earlier, later *store.Event) bool {
	if later.Flags&store.Restored == 0 {
		row := h.process.RowOf(earlier.Birth)
		if row < 0 || row != h.process.RowOf(later.Birth) {
			return row != h.process.RowOf(later.Birth)
		}
		// Between the rows of a sample, the distance must tell.
		sampled := &h.process.Rows[row]
		return later.Birth > sampled.Last && later.Birth-earlier.Birth > (sampled.Last-sampled.First)*3/4
	}
	// The step in which it was made is lost, but its time is not.
	if len(h.habit(later).earlier) == 0 || len(h.peers) == 0 {
		return false
	}
	stepTime := (h.step.Start - h.peers[0].Start) / time.Duration(h.step.Row-h.peers[0].Row)
	return later.Born-earlier.Born >= stepTime/2
}

// roseSince is how far the floor has risen since the step in which a block was made.
func (h *holding) roseSince(block *store.Event) uint64 {
	row := h.process.RowOf(block.Birth)
	if row < 0 || h.process.Rows[row].On(h.card) == nil {
		return roles.Total(h.old)
	}
	return less(roles.Total(h.old), h.process.Rows[row].On(h.card).Floor)
}

// swells reports whether the site's requests get larger from step to step, as those of a repeated cat do.
func (h *habit) swells() bool {
	sizes := make([]uint64, 0, len(h.earlier)+1)
	for i := range h.earlier {
		sizes = append(sizes, h.earlier[i].largest)
	}
	if h.now.largest > 0 && (len(sizes) == 0 || h.now.largest > sizes[len(sizes)-1]) {
		sizes = append(sizes, h.now.largest)
	}
	start, rises := len(sizes)-1, 0
	var steepest uint64
	for ; start > 0; start-- {
		earlier, later := sizes[start-1], sizes[start]
		if later < earlier && !roles.SameSize(earlier, later) {
			break
		}
		if later > earlier {
			rises++
			steepest = max(steepest, later-earlier)
		}
	}
	// Sizes that vary at random rise a few times in a row, but not from the first, nor a dozen times.
	if rises < 4 || start > 0 && rises < 12 {
		return false
	}
	now := sizes[len(sizes)-1]
	risen := less(now, min(sizes[start], h.tally.Smallest))
	return 2*risen >= now && 5*steepest <= 3*risen && now > sizes[(start+len(sizes)-1)/2]
}

// pace returns how much the growth adds in a step, and over how many steps it has.
func (h *holding) pace(g *growth) (perStep, count uint64) {
	rows := h.process.Rows
	first := h.process.RowOf(g.since)
	if first < 0 || len(rows) == 0 {
		// It began before the events that are left: the time says how many steps that was.
		if len(h.peers) == 0 || h.step.Start <= h.peers[0].Start {
			return 0, 0
		}
		count = uint64(float64(h.step.Row-h.peers[0].Row) * float64(h.step.Start-g.began) / float64(h.step.Start-h.peers[0].Start))
	} else {
		count = h.step.Row - rows[first].Row
		if h.step.Kind.Numbered() && (rows[first].Kind == h.step.Kind || h.step.Kind == store.Training && rows[first].Kind != store.Iteration) {
			count = less(h.step.Number, rows[first].Number)
		}
	}
	var kept uint64
	for _, block := range g.blocks {
		// This step has already replaced some of what swells.
		if block.Birth < h.step.First || block != h.wanted && 2*g.swollen > g.bytes {
			kept += block.Bytes
		}
	}
	if 4*g.transient >= 3*g.bytes {
		kept = g.transient
	}
	return kept / max(count, 1), count
}

// teeth describes a floor that has climbed and been let go before, as a cache is with each request.
// It returns how often, and how far the highest of those climbs went.
func (h *holding) teeth() (count int, highest uint64) {
	// Varying inputs move the floor too, but not up for several steps, and then down for several.
	const several = 4
	floor := func(i int) uint64 { return h.peers[i].On(h.card).Floor }
	for i := several; i+several <= len(h.peers); i++ {
		before, after := floor(i-1), floor(i)
		if less(before, after) <= max(leastClimb, less(before, floor(0))*3/4) {
			continue
		}
		clean := true
		for j := 1; j < several; j++ {
			clean = clean && floor(i-1-j) > after+(before-after)*3/4 && floor(i+j) < after+(before-after)/4
		}
		if clean {
			count++
			highest = max(highest, before-after)
		}
	}
	return count, highest
}

// mayBeSetUp reports whether the loop is short and only ever allocates, as a set-up loop does too.
func (h *holding) mayBeSetUp(g *growth) bool {
	if _, count := h.pace(g); len(h.peers) == 0 || count >= 100 || h.State.Time-g.began >= 2*time.Second {
		return false
	}
	recent := h.process.Between(h.peers[0].First, h.State.Index)
	return !slices.ContainsFunc(recent, func(e store.Event) bool { return e.Op == store.Free })
}
