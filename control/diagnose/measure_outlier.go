package diagnose

import (
	"cmp"
	"slices"

	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/control/steps"
	"github.com/cudaguard/cudaguard/store"
)

// outlier compares this step with earlier ones, site by site.
type outlier struct {
	blocks []*store.Event // of the sites that asked for more than usual
	bytes  uint64         // what they hold beyond their usual
	// overUsual and overLargest compare them with the median step, and with the largest one.
	overUsual, overLargest float64
	scale                  float64      // how many times its usual the largest request is
	origin                 *store.Event // the step's first abnormal request
	isSpike                bool
	isLarger               bool // its requests are larger than any before, and not only more
}

// working is what a step needed beyond what it began with.
func working(row *store.Step, card store.CardID) uint64 {
	on := row.On(card)
	return on.Peak - on.Floor
}

func (f *facts) measureOutlier() outlier {
	var o outlier
	var now, usual, most uint64
	for _, blocks := range byStack(roles.Where(f.asked(), func(b *store.Event) bool { return !f.isModelState(b) })) {
		habit := f.habit(blocks[0])
		if f.growth.stacks[blocks[0].Stack] && habit.swells() || habit.abnormality() < 1.25 {
			continue
		}
		// What is held beyond that is not larger, but kept for longer.
		held := min(roles.Total(blocks), habit.expected())
		if held <= habit.usual(peakHeld) {
			continue
		}
		o.blocks = append(o.blocks, blocks...)
		now += held
		usual += habit.usual(peakHeld)
		most += habit.most(peakHeld)
	}
	if now == 0 {
		return f.outlierWithoutSteps()
	}
	o.bytes = now - usual
	o.overUsual = ratio(now, usual)
	o.overLargest = ratio(now, most)
	bulk := slices.MaxFunc(o.blocks, func(a, b *store.Event) int { return cmp.Compare(a.Bytes, b.Bytes) })
	o.scale = max(o.overUsual, ratio(bulk.Bytes, f.usualSize(bulk)))
	o.origin = f.firstAbnormal(o.overUsual)

	// An earlier step that was as large has shown that size alone is not the trouble.
	var largest uint64
	for i := range f.peers {
		largest = max(largest, working(&f.peers[i], f.card))
	}
	isLargest := less(f.need, roles.Total(f.old)) > largest+largest/20 && o.overLargest > 1
	// An input shows before the backward pass, which also grows when more layers are trained.
	fromInput := false
	for _, same := range byStack(roles.Where(f.requests(), f.isForward)) {
		if habit := f.habit(same[0]); habit.abnormality() >= 1.25 {
			o.isLarger = o.isLarger || habit.now.largest > habit.most(largestOf) && !roles.SameSize(habit.now.largest, habit.usual(largestOf))
			fromInput = fromInput || o.isLarger || habit.now.sum > habit.most(sumOf)
		}
	}
	o.isSpike = isLargest && fromInput && o.overUsual >= 1.5 && (f.deficit() > 0 || o.overLargest >= 2)
	// Without stacks any request seems to have a history. One that follows an ordinary start has none.
	if f.Is(f.wanted, steps.Blind) && o.origin == f.wanted && len(f.fresh) > 0 && f.request > f.room.alone() {
		o.isSpike = false
	}
	return o
}

// isModelState reports whether a request's size follows from the weights, and not from the input.
func (f *facts) isModelState(e *store.Event) bool {
	return f.Is(e, steps.Optimizer|steps.Building) || e != f.wanted && f.roles.Of(e) == roles.Gradients
}

func (f *facts) isForward(e *store.Event) bool {
	return e.Flags&store.InBackward == 0 && !f.Is(e, steps.Optimizer|steps.Building)
}

// abnormality is how many times its usual a site has asked for in this step, at once or in all.
func (h *habit) abnormality() float64 {
	if len(h.earlier) == 0 {
		return 0
	}
	return max(ratio(h.now.largest, h.usual(largestOf)), ratio(h.now.sum, h.usual(sumOf)))
}

// expected is what the site would hold, if its blocks lived as long as usual.
func (h *habit) expected() uint64 {
	return uint64(min(float64(h.usual(peakHeld))*max(h.abnormality(), 1), absurd))
}

// outlierWithoutSteps compares the request with the others from its site, where no loop was found.
func (f *facts) outlierWithoutSteps() outlier {
	habit := f.habit(f.wanted)
	const enough = 3
	if len(habit.earlier) > 0 || habit.tally.Allocations < habit.tally.LiveBlocks+enough ||
		f.Is(f.wanted, steps.InModule|steps.Building|steps.Optimizer|steps.Blind) || f.wanted.Flags&store.InBackward != 0 {
		return outlier{}
	}
	usual := habit.tally.Bytes / habit.tally.Allocations
	o := outlier{
		blocks:      []*store.Event{f.wanted},
		bytes:       less(f.request, usual),
		overUsual:   ratio(f.request, usual),
		overLargest: ratio(f.request, habit.tally.Largest),
		origin:      f.wanted,
		isLarger:    true,
	}
	o.scale = o.overUsual
	o.isSpike = o.overLargest >= 3
	return o
}

// firstAbnormal returns the first request of the step that is far from its site's usual. It is often
// small, and already freed.
func (f *facts) firstAbnormal(overall float64) *store.Event {
	threshold := min(overall*0.6, 4)
	threshold = max(threshold, 1.25)
	usuals := map[store.StackID]uint64{}
	for _, e := range f.requests() {
		if habit := f.habit(e); len(habit.earlier) == 0 || f.growth.stacks[e.Stack] && habit.swells() {
			continue
		}
		if _, known := usuals[e.Stack]; !known {
			usuals[e.Stack] = f.habit(e).usual(largestOf)
		}
		if ratio(e.Bytes, usuals[e.Stack]) >= threshold {
			return e
		}
	}
	return nil
}

// usualSize is what a request's site asks for at most in a usual step.
func (f *facts) usualSize(e *store.Event) uint64 {
	habit := f.habit(e)
	if len(habit.earlier) == 0 {
		return habit.tally.Bytes / max(habit.tally.Allocations, 1)
	}
	return habit.usual(largestOf)
}
