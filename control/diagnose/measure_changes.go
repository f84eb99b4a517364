package diagnose

import (
	"slices"

	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/control/scene"
	"github.com/cudaguard/cudaguard/control/steps"
	"github.com/cudaguard/cudaguard/store"
)

// leftover is a way in which memory outlives its use.
type leftover uint8

const (
	lastStep     leftover = iota // the previous step's results
	lastLoad                     // what a line that runs once in many steps made the time before
	earlierPhase                 // what another loop left
	earlierModel                 // a model, where another has been built since
	secondCopy                   // a copy of the weights from the set-up
	earlierRun                   // what a whole forward pass saved, before the first step ran the model again
	failedTry                    // what an attempt that ran out of memory had made
	leftovers
)

// changes is what the process holds that it did not when a step like this one last fitted, growth aside.
type changes struct {
	witness   *store.Step // that step, if there was one
	carried   [leftovers][]*store.Event
	runsAlike bool           // the earlier run had an input of this one's size
	state     []*store.Event // there to stay
	// retained is what this step's sites keep beyond their usual, although they ask for no more.
	retained      []*store.Event
	retainedBytes uint64
}

func (c *changes) carriedBytes() uint64 { return roles.Total(slices.Concat(c.carried[:]...)) }
func (c *changes) stateBytes() uint64   { return roles.Total(c.state) + c.retainedBytes }

func (f *facts) measureChanges() changes {
	c := changes{witness: f.witness()}
	c.carried[failedTry] = f.leftByFailedTry()
	c.carried[secondCopy] = f.secondCopy()
	c.carried[earlierModel] = f.earlierModel()
	if len(c.carried[failedTry]) == 0 {
		c.carried[earlierRun], c.runsAlike = f.earlierRun()
	}
	taken := map[uint64]bool{}
	for _, block := range slices.Concat(c.carried[:]...) {
		taken[block.Birth] = true
	}
	for _, block := range f.old {
		switch {
		case taken[block.Birth] || f.growth.stacks[block.Stack] && f.mayAccumulate(block):
		case f.isBeingReplaced(block):
			c.carried[lastLoad] = append(c.carried[lastLoad], block)
		case f.isFromEarlierPhase(block, c.witness):
			c.carried[earlierPhase] = append(c.carried[earlierPhase], block)
		case c.witness == nil || block.Birth < c.witness.First:
		case f.isResult(block):
			c.carried[lastStep] = append(c.carried[lastStep], block)
		case f.isNew(block, c.witness.First) || f.Is(block, steps.Blind|steps.Optimizer|steps.Building):
			c.state = append(c.state, block)
		}
	}
	if c.witness == nil {
		return c
	}
	// Results that every step has begun with are no change.
	if risen := less(roles.Total(f.old), c.witness.On(f.card).Floor); risen < roles.Total(c.carried[lastStep])/2 {
		c.carried[lastStep] = nil
	}
	f.addNewWork(&c)
	return c
}

// witness returns the latest earlier step that was about as large as this one, or else the largest.
func (f *facts) witness() *store.Step {
	var largest *store.Step
	var most uint64
	for i := len(f.peers) - 1; i >= 0; i-- {
		peer := &f.peers[i]
		if ratio(peer.On(f.card).Allocated, f.profile.allocates) >= 0.95 {
			return peer
		}
		// What a step allocated and left behind, as the first does the optimizer's state, is not its size.
		size := peer.On(f.card).Allocated
		if i+1 < len(f.peers) {
			size = less(size, less(f.peers[i+1].On(f.card).Floor, peer.On(f.card).Floor))
		}
		if largest == nil || size > most {
			largest, most = peer, size
		}
	}
	return largest
}

// explains reports whether a change of so many bytes is why the step no longer fits. A witness that was
// as large has shown that it fitted without the change, whatever the estimate of its peak says.
func (f *facts) explains(bytes uint64) bool {
	witnessed := f.changes.witness != nil && !f.isLargestYet()
	return (f.covers(bytes) || witnessed && f.covers(2*bytes)) && f.outweighsIdle(bytes)
}

// isLargestYet reports whether this step asks for more than every earlier one.
func (f *facts) isLargestYet() bool {
	return ratio(f.profile.allocates, f.changes.witness.On(f.card).Allocated) > 1.02
}

// isResult reports whether a block from an earlier step is of the sort that each step makes anew.
func (f *facts) isResult(block *store.Event) bool {
	role := f.roles.Of(block)
	if role != roles.Kept && role != roles.Library || f.Is(block, steps.Building) {
		return false
	}
	habit := f.habit(block)
	switch {
	case f.Is(block, steps.Blind):
		return block.Flags&store.Grad != 0 || slices.ContainsFunc(f.asked(), func(b *store.Event) bool { return b.Bytes == block.Bytes })
	case habit.now.sum > 0 || len(habit.earlier) > 1:
		return true
	case len(f.peers) > 1:
		return f.Is(block, steps.InModule) && block.Flags&store.Grad != 0
	}
	// This is the second step, and it has not come to the site. It is a one-off if the step has passed it by.
	passed := slices.ContainsFunc(f.asked(), func(b *store.Event) bool {
		first := f.habit(b).tally.First
		return first > block.Birth && first < f.step.First
	})
	return !passed && (f.Is(block, steps.InModule) || block.Layer == store.Tensor && f.step.Kind != store.Training)
}

// isBeingReplaced reports whether a block has been there through many steps, and its line now runs again.
func (f *facts) isBeingReplaced(block *store.Event) bool {
	const several = 4
	habit := f.habit(block)
	stepsSince := len(f.process.Rows) - 1 - f.process.RowOf(block.Birth)
	role := f.roles.Of(block)
	return (role == roles.Setup || role == roles.Kept) && !f.Is(block, steps.Blind|steps.Building|steps.InModule) &&
		habit.now.sum > 0 && stepsSince > several && several*len(habit.earlier) <= len(f.peers)
}

// isFromEarlierPhase reports whether another loop made the block, or a model that ran outside any.
func (f *facts) isFromEarlierPhase(block *store.Event, witness *store.Step) bool {
	if f.stayedInLoop(block) && f.step.Loop != 0 {
		return false
	}
	// What was there through many steps of this loop did not end it.
	if witness != nil && len(f.peers) > 2 && block.Birth < witness.First {
		return false
	}
	switch f.roles.Of(block) {
	case roles.Kept:
		return true
	case roles.Gradients, roles.OptimizerState:
		// Training is over or paused, and they are a third of the card.
		return f.step.Kind != store.Training && f.step.Kind != store.Marked && len(f.peers) == 0 &&
			f.matters(f.bytesOf(roles.Gradients, roles.OptimizerState), 3)
	}
	return false
}

// earlierModel returns the weights that have been trained or run, with their state, if as much has been
// built since and either the same line built it or the loop that used them has ended.
func (f *facts) earlierModel() []*store.Event {
	rows := f.process.Rows
	first := slices.IndexFunc(rows, func(row store.Step) bool { return row.Kind != store.Setup })
	if first < 0 || !f.stepsDone() {
		return nil
	}
	later := roles.Where(append(slices.Clip(f.live), f.wanted), func(b *store.Event) bool {
		return b.Birth > rows[first].First && f.Is(b, steps.Building) && !f.growth.stacks[b.Stack]
	})
	if len(later) == 0 {
		return nil
	}
	rebuilt := later[0]
	sameLine := !f.isNew(rebuilt, rows[first].First)
	copied := f.Calls(rebuilt, "__deepcopy__") && !f.Calls(rebuilt, "_get_clones") || f.Calls(rebuilt, "load")
	loopGoesOn := len(f.peers) > 0 && f.peers[0].First < rebuilt.Birth
	if !sameLine && (copied || loopGoesOn && rebuilt.Birth < f.step.First) {
		return nil
	}
	earlier := f.withRole(f.old, roles.Weights, roles.Gradients, roles.OptimizerState, roles.Kept)
	return roles.Where(earlier, func(b *store.Event) bool { return b.Birth < rebuilt.Birth && !f.growth.stacks[b.Stack] })
}

// secondCopy returns tensors from the set-up that are no module's, but have the sizes of the weights.
func (f *facts) secondCopy() []*store.Event {
	weights := f.withRole(f.live, roles.Weights)
	// The set-up's last tensors may be counted to the first step.
	spare := roles.Where(f.live, func(b *store.Event) bool {
		role := f.roles.Of(b)
		return role == roles.Setup || len(f.peers) == 0 && b.Birth >= f.step.First && role != roles.Weights &&
			!f.Is(b, steps.InModule|steps.Optimizer) && b.Flags&store.InBackward == 0
	})
	// A checkpoint may also hold the best weights, an average, or the optimizer's moments.
	const mostCopies = 4
	var copies []*store.Event
	for _, blocks := range byStack(spare) {
		twins := roles.Match(blocks, slices.Repeat(roles.Sizes(weights), mostCopies))
		if len(twins) > 1 && 10*roles.Total(twins) >= 8*max(roles.Total(weights), roles.Total(blocks)) {
			copies = append(copies, twins...)
		}
	}
	return copies
}

// leftByFailedTry returns what an attempt made before it failed, if the step began again after that.
func (f *facts) leftByFailedTry() []*store.Event {
	failed, next := f.lastRestart()
	if failed == nil {
		return nil
	}
	frames := func(e *store.Event) []store.Frame { return f.Run.Stack(e.Stack).Frames }
	// The attempt is the calls that the failure was in, and that the program has since left.
	outside := steps.SharedCalls(frames(failed), frames(next))
	return roles.Where(f.fresh, func(b *store.Event) bool {
		inAttempt := steps.SharedCalls(frames(failed), frames(b)) > outside
		repeated := f.habit(b).tally.Last > failed.Index
		return b.Birth < failed.Index && f.roles.Of(b) != roles.Weights && (inAttempt || repeated || f.Is(b, steps.InModule))
	})
}

// lastRestart returns the step's latest failure after which the program started over, and the request
// with which it did. A library that tries a smaller workspace and carries on has not.
func (f *facts) lastRestart() (failure, next *store.Event) {
	var failed, model *store.Event
	for _, e := range append(pointers(f.process.Between(f.step.First, f.State.Index)), f.wanted) {
		if !steps.InUse(e) || e.Op != store.Failure && !scene.IsRequest(e) {
			continue
		}
		if model == nil && f.Is(e, steps.InModule) {
			model = e
		}
		if failed != nil && e.Stack != failed.Stack &&
			(!f.Is(e, steps.InModule) || e.Stack == model.Stack || !slices.Equal(f.callsOfModel(e), f.callsOfModel(failed))) {
			failure, next = failed, e
		}
		failed = nil
		if e.Op == store.Failure && e.Layer == store.Tensor {
			failed = e
		}
	}
	return failure, next
}

// callsOfModel returns the frames of a request that lie outside every module.
func (f *facts) callsOfModel(e *store.Event) []store.Frame {
	frames := f.Run.Stack(e.Stack).Frames
	for i := len(frames) - 1; i >= 0; i-- {
		if frames[i].Class != "" {
			return frames[i+1:]
		}
	}
	return frames
}

// addNewWork adds what this step holds from sites that no earlier one ran, and from sites whose blocks
// now live longer, as those of layers that were frozen do.
func (f *facts) addNewWork(c *changes) {
	ran := map[store.Site]bool{}
	for stack, habit := range f.habits {
		if len(habit.earlier) > 0 {
			ran[f.Run.Site(stack)] = true
		}
	}
	for _, blocks := range byStack(f.asked()) {
		habit := f.habit(blocks[0])
		switch held := roles.Total(blocks); {
		case f.isNew(blocks[0], f.step.First) && f.Is(blocks[0], steps.InModule) && blocks[0].Flags&store.Grad != 0 && ran[f.Run.Site(blocks[0].Stack)]:
			// Frozen layers take shorter paths through PyTorch.
			c.retained = append(c.retained, blocks...)
			c.retainedBytes += held
		case f.isNew(blocks[0], f.step.First):
			c.state = append(c.state, blocks...)
		case held <= habit.usual(peakHeld)*5/4:
		case !f.isForward(blocks[0]) && !f.outlier.isSpike:
			c.state = append(c.state, blocks...)
		case len(habit.earlier) > 0 && held > habit.expected()*5/4:
			c.retained = append(c.retained, blocks...)
			c.retainedBytes += held - habit.expected()
		}
	}
}
