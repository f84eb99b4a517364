package diagnose

import (
	"math"
	"slices"

	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/control/scene"
	"github.com/cudaguard/cudaguard/control/steps"
	"github.com/cudaguard/cudaguard/store"
)

// level is the memory in use at one moment of a step, split by whether it scales with the batch.
type level struct{ fixed, perBatch uint64 }

func (l level) total() uint64 { return l.fixed + l.perBatch }

// profile is the moments of a whole step that may be its peak, at any size of batch.
type profile struct {
	levels []level
	// later holds those of the steps after it, once the optimizer has its state.
	later     []level
	optimizer *optimizer // what later assumes
	estimated bool       // part of the step never ran
	partial   bool       // and that part cannot be estimated
	unrolled  bool       // because its forward pass runs the same layers again and again
	allocates uint64     // the sum of the whole step's requests
}

func highest(levels []level) level {
	var top level
	for _, l := range levels {
		if l.total() > top.total() {
			top = l
		}
	}
	return top
}

func (p *profile) peak() uint64 { return highest(p.levels).total() }

// largestFactor returns the share of the batch at which every level is within capacity: 0 if there is
// none, and infinity if nothing scales.
func largestFactor(levels []level, capacity uint64) float64 {
	factor := math.Inf(1)
	for _, l := range levels {
		if l.fixed > capacity {
			return 0
		}
		if l.perBatch > 0 {
			factor = min(factor, ratio(capacity-l.fixed, l.perBatch))
		}
	}
	return factor
}

func (f *facts) measureProfile() profile {
	if f.hiddenCache() != "" {
		return profile{levels: []level{{perBatch: f.atLeast}}, estimated: true, partial: true}
	}
	if n := len(f.peers); n > 0 && f.process.Covers(f.peers[n-1].First) {
		return f.profileFrom(&f.peers[n-1])
	}
	return f.profileOfFirstStep()
}

// profileOfChangedStep is for a step that does work which no earlier one did, and whose end they therefore
// do not show.
func (f *facts) profileOfChangedStep() profile {
	if 2*f.changes.retainedBytes > f.changes.stateBytes() {
		return f.profileOfFirstStep()
	}
	p := f.profile
	p.partial = p.partial || f.isNew(f.wanted, f.step.First) && !f.Is(f.wanted, steps.Optimizer)
	return p
}

// lasting are the roles whose blocks stay from step to step, whenever they were made.
var lasting = []roles.Role{roles.Weights, roles.OptimizerState, roles.Setup, roles.Library}

// base is what the process holds all through a step, and how much of it is gradients.
func (f *facts) base() (base level, gradients uint64) {
	for _, block := range f.live {
		role := f.roles.Of(block)
		isOld := block.Birth < f.step.First || block.Flags&store.Restored != 0
		switch {
		case slices.Contains(lasting, role):
			base.fixed += block.Bytes
		case !isOld:
		case role == roles.Gradients:
			base.fixed += block.Bytes
			gradients += block.Bytes
		case role == roles.Kept && !f.growth.stacks[block.Stack] && (f.Is(block, steps.InModule) || len(f.habit(block).earlier) > 1 || f.habit(block).now.sum > 0):
			base.perBatch += block.Bytes
		default:
			base.fixed += block.Bytes
		}
	}
	return base, gradients
}

// profileFrom replays a finished step on top of what is held now, scaled to this step's sizes.
func (f *facts) profileFrom(peer *store.Step) profile {
	base, gradients := f.base()
	events := f.process.Between(peer.First, peer.Last+1)
	scale := f.scaleAgainst(events)
	p := profile{allocates: uint64(float64(peer.On(f.card).Allocated) * scale)}
	// Each of the last step's results goes when this step has made its own.
	replaced := f.replacedResults(peer, events)
	for _, l := range f.replay(events, gradients > 0, replaced) {
		perBatch := float64(base.perBatch) + (float64(l.perBatch)-float64(replaced.allowance))*scale
		p.levels = append(p.levels, level{base.fixed + l.fixed, uint64(max(perBatch, 0))})
	}
	p.levels = append(p.levels, f.levelNow())
	return p
}

// results are the blocks that a step was handed by the one before, and freed.
type results struct {
	births    map[uint64]bool
	allowance uint64
}

func (f *facts) replacedResults(peer *store.Step, events []store.Event) results {
	found := results{births: map[uint64]bool{}}
	for i := range events {
		e := &events[i]
		if e.Op == store.Free && e.Card == f.card && e.Birth < peer.First && steps.InUse(e) && e.Flags&store.InBackward == 0 {
			found.births[e.Birth] = true
			found.allowance += e.Bytes
		}
	}
	// Those that this step has already replaced are not in its base.
	for _, e := range f.process.Between(f.step.First, f.State.Index) {
		if e.Op == store.Free && e.Card == f.card && e.Birth < f.step.First && steps.InUse(&e) && e.Flags&store.InBackward == 0 {
			return results{}
		}
	}
	return found
}

// scaleAgainst compares this step's requests so far with as many of an earlier step's from each site.
// A site counts by its largest, since a workspace made only once shifts the pairs.
func (f *facts) scaleAgainst(earlier []store.Event) float64 {
	sizes := func(requests []*store.Event) map[store.StackID][]uint64 {
		found := map[store.StackID][]uint64{}
		for _, e := range roles.Where(requests, f.isForward) {
			found[e.Stack] = append(found[e.Stack], e.Bytes)
		}
		return found
	}
	thens, nows := sizes(f.requestsIn(earlier)), sizes(f.requests())
	var now, then uint64
	for stack, asked := range nows {
		before := thens[stack]
		count := min(len(asked), len(before))
		if count == 0 {
			continue
		}
		var sum uint64
		for _, bytes := range before[:count] {
			sum += bytes
		}
		scale := ratio(slices.Max(asked), slices.Max(before[:min(count+1, len(before))]))
		if roles.SameSize(slices.Max(asked), slices.Max(before[:count])) {
			scale = 1
		} else if scale < 1 {
			scale = min(1, ratio(slices.Max(asked), slices.Max(before[:count])))
		}
		now += uint64(min(float64(sum)*scale, absurd))
		then += sum
	}
	if then == 0 {
		return 1
	}
	return ratio(now, then)
}

// replay returns the levels that a stretch of events adds to the base, each just before a fall.
func (f *facts) replay(events []store.Event, gradientsInBase bool, replaced results) []level {
	inBase := map[uint64]bool{}
	for _, block := range f.withRole(f.live, lasting...) {
		inBase[block.Birth] = true
	}
	for _, block := range f.old {
		oneOff := f.habit(block).now.sum == 0 && len(f.habit(block).earlier) < 2 && !f.Is(block, steps.InModule)
		inBase[block.Birth] = inBase[block.Birth] || oneOff
	}
	weights := f.weightSizes()
	at := level{perBatch: replaced.allowance}
	parts := map[uint64]*uint64{}
	for birth := range replaced.births {
		parts[birth] = &at.perBatch
	}
	var levels []level
	rising := false
	for i := range events {
		e := &events[i]
		if e.Card != f.card || !steps.InUse(e) {
			continue
		}
		if part := parts[e.Birth]; e.Op == store.Free && part != nil {
			if rising {
				levels = append(levels, at)
			}
			rising = false
			*part = less(*part, e.Bytes)
			delete(parts, e.Birth)
		}
		isGradient := f.roles.WasGradient(e) && isAmong(weights, e.Bytes)
		if !scene.IsRequest(e) || inBase[e.Birth] || isGradient && gradientsInBase {
			continue
		}
		parts[e.Birth] = &at.perBatch
		if isGradient || f.Is(e, steps.Optimizer|steps.Building) {
			parts[e.Birth] = &at.fixed
		}
		*parts[e.Birth] += e.Bytes
		rising = true
	}
	return append(levels, at)
}

func (f *facts) weightSizes() []uint64 {
	return slices.Compact(slices.Sorted(slices.Values(roles.Sizes(f.withRole(f.live, roles.Weights)))))
}

// isAmong reports whether a size is, within the allocator's rounding, one of some sorted sizes.
func isAmong(sizes []uint64, bytes uint64) bool {
	at, _ := slices.BinarySearch(sizes, bytes)
	return at < len(sizes) && roles.SameSize(sizes[at], bytes) || at > 0 && roles.SameSize(sizes[at-1], bytes)
}

// levelNow is the level with the request that failed.
func (f *facts) levelNow() level {
	now, _ := f.base()
	for _, block := range f.fresh {
		switch role := f.roles.Of(block); {
		case slices.Contains(lasting, role):
		case role == roles.Gradients || f.Is(block, steps.Optimizer):
			now.fixed += block.Bytes
		default:
			now.perBatch += block.Bytes
		}
	}
	isGradient := f.wanted.Flags&store.InBackward != 0 && isAmong(f.weightSizes(), f.request)
	if isGradient || f.Is(f.wanted, steps.Optimizer|steps.Building) || f.step.Kind == store.Setup && !f.stepsDone() {
		now.fixed += f.request
	} else {
		now.perBatch += f.request
	}
	return now
}

// profileOfFirstStep measures the part of a step that ran, and estimates the rest.
func (f *facts) profileOfFirstStep() profile {
	base, gradients := f.base()
	now := f.levelNow()
	p := profile{levels: []level{now}, estimated: true}
	if f.step.Kind == store.Setup {
		p.partial = true
		return p
	}
	from := f.step.First
	if failed, _ := f.lastRestart(); failed != nil {
		from = failed.Index
	}
	events := f.process.Between(from, f.State.Index)
	ran := []level{}
	for _, l := range f.replay(events, gradients > 0, results{}) {
		// The weights' own base may have grown during the step, as the optimizer made its state.
		ran = append(ran, level{less(base.fixed, roles.Total(f.withRole(f.fresh, roles.OptimizerState))) + l.fixed, base.perBatch + l.perBatch})
	}
	p.levels = append(p.levels, ran...)

	backward := f.step.Passes > 0
	usesModel := slices.ContainsFunc(f.asked(), func(b *store.Event) bool { return f.Is(b, steps.InModule) })
	saves := roles.Total(f.withRole(f.fresh, roles.Activations)) > 0 || f.wanted.Flags&store.Grad != 0
	switch {
	case backward && f.wanted.Flags&store.InBackward != 0:
		p.levels = append(p.levels, level{now.fixed, now.perBatch + f.request})
	case backward:
	case saves && f.wanted.Layer == store.Tensor:
		rest, known := f.restOfForward(events)
		p.unrolled = f.isUnrolled(events)
		p.partial = !known || p.unrolled
		p.levels = append(p.levels, level{now.fixed, now.perBatch + rest})
	default:
		// Without autograd each layer's blocks go as the next one's come, but two or three overlap.
		p.partial = !usesModel
		if usesModel {
			p.levels = append(p.levels, level{now.fixed, max(now.perBatch, min(3*f.request, absurd))})
		}
	}
	if backward || saves && !p.partial && f.step.Kind != store.Evaluation {
		f.addOptimizer(&p)
	}
	return p
}
