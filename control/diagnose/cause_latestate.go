package diagnose

import (
	"fmt"
	"slices"
	"strings"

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
		aside:        strings.TrimPrefix(what, "since then "),
		sites:        f.sitesOf(slices.Concat(c.state, c.retained)),
		evidence:     []string{f.innocentRequest()},
		trend:        f.trend(floorOf),
		batchMatters: true,
	}
	if len(state) < len(c.state) {
		seen.evidence = []string{f.plainRequest()}
	}
	for _, holder := range f.State.Holders() {
		if holder.Process == f.process.ID && holder.Card != f.card && holder.Card != store.NoCard && f.matters(holder.InUse(), 50) && holder.InUse()+bytes/2 < f.atLeast {
			seen.evidence = append(seen.evidence, fmt.Sprintf("The cards are loaded unevenly: the process has only %s on %s.", size(holder.InUse()), f.cardName(holder.Card)))
			break
		}
	}
	if fix != "" {
		seen.advice = []Advice{{Text: fmt.Sprintf(fix, line(seen.sites, "the step")), SavesBytes: saves(bytes)}}
	}
	return seen
}

// describeState says what the new state is. Optimizers and gradients have their own remedies.
func (f *facts) describeState(bytes uint64) (what, fix string) {
	c := &f.changes
	weights := f.weightSizes()
	part := func(is func(*store.Event) bool) uint64 { return roles.Total(roles.Where(c.state, is)) }
	optimizer := part(func(b *store.Event) bool { return f.Is(b, steps.Optimizer) || f.roles.Of(b) == roles.OptimizerState })
	gradients := part(func(b *store.Event) bool { return b.Flags&store.InBackward != 0 && isAmong(weights, b.Bytes) })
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
		return fmt.Sprintf("the same lines now keep %s more, as when layers are unfrozen", size(c.retainedBytes)),
			"Unfreeze fewer of the layers that %s runs: every layer after the first that trains saves its activations."
	}
	return fmt.Sprintf("lines that had not run before have since asked for %s", size(bytes)),
		"Make what %s allocates smaller, keep it off the card, or free it sooner."
}
