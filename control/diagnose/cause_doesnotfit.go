package diagnose

import (
	"fmt"

	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/control/steps"
	"github.com/cudaguard/cudaguard/store"
)

// findDoesNotFit: this work has never fitted, and needs more than there is.
func findDoesNotFit(f *facts) *finding {
	if f.shortfall() == 0 || f.request > f.room.alone() {
		return nil
	}
	if f.changes.witness != nil && (!f.isLargestYet() || f.deficit() == 0) {
		return nil
	}
	now := f.levelNow()
	seen := &finding{
		decisive:     true,
		confidence:   confidenceIf(!f.stepsDone() && !f.room.capped && (f.step.Kind != store.Setup || f.Is(f.wanted, steps.Building))),
		evidence:     []string{f.plainRequest()},
		batchMatters: true,
	}
	if f.matters(f.changes.carriedBytes(), 5) {
		seen.confidence = Medium
	}
	// What the set-up left may be data that the steps need, or may be dead.
	if left := f.withRole(f.old, roles.Setup); f.step.Kind != store.Setup && f.matters(roles.Total(left), 4) {
		seen.confidence = Medium
		seen.evidence = append(seen.evidence, fmt.Sprintf("%s from the set-up is no weight, and the most is from %s. If the steps do not need it, free it.",
			size(roles.Total(left)), line(f.sitesOf(left), "an unknown line")))
	}
	guilty := f.asked()
	if now.fixed > now.perBatch {
		guilty = append(f.live, f.wanted)
	}
	seen.sites = f.sitesOf(guilty)

	switch there := size(f.room.capacity()); {
	case f.failure.Flags&store.Context != 0:
		seen.summary = fmt.Sprintf("A CUDA context takes about %s, and only %s was to be had.", size(f.request), size(f.room.spare))
		seen.batchMatters = false
	case len(f.peers) > 0:
		seen.summary = fmt.Sprintf("The steps only just fitted in %s, and this one is a little larger than any before.", there)
	case f.Is(f.wanted, steps.Building):
		seen.summary = fmt.Sprintf("The model's weights alone need more than the %s that there is.", there)
		seen.advice = []Advice{{Text: "Load the weights in 16 or 8 bits if they are wider, or spread the model over several cards."}}
	case f.profile.unrolled:
		seen.confidence = Medium
		seen.summary = fmt.Sprintf("One forward pass runs the same layers again and again, and what it saves for the backward pass needs more than the %s that there is.", there)
		seen.evidence = append(seen.evidence, "If no backward pass was meant to follow, this is a leak: use torch.no_grad().")
		seen.advice = []Advice{{Text: fmt.Sprintf("Use shorter sequences or a smaller batch, or back-propagate in windows and .detach() the state from %s between them.",
			line(seen.sites, "the loop"))}}
	case f.step.Kind == store.Setup && !f.stepsDone():
		seen.summary = fmt.Sprintf("What the program allocates before any step needs more than the %s that there is.", there)
		seen.advice = []Advice{{Text: fmt.Sprintf("Make what %s allocates smaller, or work through it in pieces.", line(seen.sites, "the set-up"))}}
	case f.step.Kind == store.Setup:
		seen.summary = fmt.Sprintf("The work after the loop needs more than the %s that there is.", there)
		seen.advice = []Advice{{Text: fmt.Sprintf("Work through what %s allocates in pieces.", line(seen.sites, "it"))}}
	case f.Is(f.wanted, steps.Optimizer):
		seen.summary = fmt.Sprintf("The first step does not fit in %s: it ran out in the optimizer, beside %s of weights and gradients.",
			there, size(f.bytesOf(roles.Weights, roles.Gradients)))
	case f.step.Kind == store.Evaluation:
		seen.summary = fmt.Sprintf("Training fits in %s, but the first batch of this loop does not.", there)
	default:
		seen.summary = fmt.Sprintf("The first step needs more than the %s that there is.", there)
	}
	return seen
}
