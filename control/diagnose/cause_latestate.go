package diagnose

import (
	"fmt"
	"slices"

	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/control/steps"
	"github.com/cudaguard/cudaguard/store"
)

// findLateState: a step like this one has fitted, and what has appeared since covers the shortfall.
func findLateState(f *facts) *finding {
	c := &f.changes
	bytes := c.stateBytes()
	if c.witness == nil || !f.matters(bytes, 50) || f.request > f.room.alone() {
		return nil
	}
	state := roles.Where(c.state, func(b *store.Event) bool { return b != f.wanted })
	what, fix := f.describeState(bytes)
	seen := &finding{
		decisive:     f.explains(bytes + c.carriedBytes()),
		confidence:   confidenceIf(2*roles.Total(state) > bytes && f.matters(bytes, 20) && len(f.Run.Stack(f.wanted.Stack).Frames) > 0),
		bytes:        bytes,
		summary:      fmt.Sprintf("It fitted in %s, but %s. The %s no longer fits beside that.", nameOf(c.witness), what, f.unit()),
		aside:        what,
		sites:        f.sitesOf(slices.Concat(c.state, c.retained)),
		evidence:     []string{f.innocentRequest()},
		trend:        f.trend(floorOf),
		batchMatters: true,
	}
	if len(state) < len(c.state) {
		seen.evidence = []string{f.plainRequest()}
	}
	if fix != "" {
		seen.advice = []Advice{{Text: fmt.Sprintf(fix, line(seen.sites, "the step")), SavesBytes: saves(bytes)}}
	}
	return seen
}

// describeState says what the new state is. Optimizers and gradients have their own remedies.
func (f *facts) describeState(bytes uint64) (what, fix string) {
	c := &f.changes
	part := func(is func(*store.Event) bool) uint64 { return roles.Total(roles.Where(c.state, is)) }
	optimizer := part(func(b *store.Event) bool { return f.Is(b, steps.Optimizer) || f.roles.Of(b) == roles.OptimizerState })
	gradients := part(func(b *store.Event) bool { return b.Flags&store.InBackward != 0 })
	copied := part(func(b *store.Event) bool { return f.Is(b, steps.Building) })
	switch {
	case 2*(optimizer+gradients) > bytes && optimizer > 0 && gradients > bytes/10:
		return fmt.Sprintf("since then the optimizer has made %s of state, and %s of gradients stay alive", size(optimizer), size(gradients)), ""
	case 2*optimizer > bytes:
		return fmt.Sprintf("since then the optimizer has made %s of state", size(optimizer)), ""
	case 2*gradients > bytes:
		return fmt.Sprintf("now %s of gradients are alive too", size(gradients)), ""
	case 2*copied > bytes:
		return fmt.Sprintf("since then %s more of weights have been made or copied", size(copied)), "Keep what %s makes on the CPU or on another card."
	case 2*c.retainedBytes > bytes:
		return fmt.Sprintf("the same lines now keep %s more, as when layers are unfrozen", size(c.retainedBytes)), ""
	}
	return fmt.Sprintf("lines that had not run before have since asked for %s", size(bytes)),
		"Make what %s allocates smaller, keep it off the card, or free it sooner."
}
