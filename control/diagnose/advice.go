package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/control/steps"
	"github.com/cudaguard/cudaguard/store"
)

// advise puts the cause's own fix first. After it come the remedies that any cause may have and those of
// the contributing causes, if they free enough, ranked by what they free.
func (f *facts) advise(d *Diagnosis, reason *finding, others []Advice) {
	if f.card == store.NoCard {
		d.WillNotHelp = reason.wontHelp
		return
	}
	if reason.cause == LateState {
		f.profile = f.profileOfChangedStep()
	}
	d.WillNotHelp = append(f.uselessRemedies(reason), reason.wontHelp...)
	if reason.batchMatters || reason.cause == TooLarge {
		d.Fit.NeedsAtLeastBytes = saves(f.lowerBound())
	}
	if reason.cause == Placement && len(d.Advice) == 0 {
		d.Advice = f.otherCardRemedy()
	} else if reason.batchMatters {
		others = append(others, f.otherCardRemedy()...)
	}
	if reason.batchMatters {
		// Where the cause has no fix of its own, the batch is that fix.
		if smaller := f.fit(d); len(reason.advice) == 0 && reason.cause != Placement && d.Fit.BatchFactor != nil {
			d.Advice = append(d.Advice, smaller...)
		} else {
			others = append(others, smaller...)
		}
		if reason.cause == DoesNotFit || reason.cause == LateState || reason.cause == CarryOver {
			others = slices.Concat(others, f.autogradRemedies(), f.optimizerRemedies())
		}
	}
	gap := max(less(f.wholeNeed(), f.room.capacity()), f.room.limit/100)
	others = slices.DeleteFunc(others, func(a Advice) bool { return a.SavesBytes != nil && *a.SavesBytes < gap })
	slices.SortStableFunc(others, func(a, b Advice) int {
		return cmp.Compare(*cmp.Or(b.SavesBytes, new(uint64)), *cmp.Or(a.SavesBytes, new(uint64)))
	})
	for _, advice := range others {
		if !slices.ContainsFunc(d.Advice, func(given Advice) bool { return given.Text == advice.Text }) {
			d.Advice = append(d.Advice, advice)
		}
	}
	if f.room.capped {
		d.Evidence = append(d.Evidence, "PyTorch refused without asking the driver, as it does past set_per_process_memory_fraction.")
		d.Advice = append(d.Advice, Advice{Text: fmt.Sprintf("Raise that fraction: the card had %s free.", size(f.room.free))})
	}
}

func (f *facts) otherCardRemedy() []Advice {
	other := f.roomiestCard()
	if other == nil || f.quotaBinds() || f.State.Card(other.id).Layers[store.Driver].Live > 0 || f.room.siblingBytes > 0 {
		return nil
	}
	gain := less(other.free, f.room.capacity()+f.room.context)
	if gain == 0 || other.free < f.atLeast {
		return nil
	}
	advice := fmt.Sprintf("Run on %s, which has %s free: CUDA_VISIBLE_DEVICES=%s.", f.cardName(other.id), size(other.free), f.Run.Card(other.id).UUID)
	if f.State.Card(other.id).Usage > 0 {
		advice += " The job has a context there already: note that each thread must choose its card itself."
	}
	return []Advice{{
		Text:       advice,
		SavesBytes: saves(max(gain, less(f.wholeNeed(), f.room.capacity()))),
		AddsRoom:   true,
	}}
}

// neverTrains reports whether the loop is known to go without a backward pass.
func (f *facts) neverTrains() bool {
	return f.step.Passes == 0 && (f.step.Kind == store.Evaluation || f.step.Kind == store.Iteration && len(f.peers) > 0)
}

func (f *facts) autogradRemedies() []Advice {
	saved := roles.Where(append(slices.Clip(f.live), f.wanted), func(b *store.Event) bool {
		role := f.roles.Of(b)
		return (role == roles.Activations || role == roles.Kept) && b.Flags&store.Grad != 0 && f.Is(b, steps.InModule)
	})
	if len(saved) < 4 || f.profile.partial {
		return nil
	}
	var largest uint64
	for _, block := range saved {
		largest = max(largest, block.Bytes)
	}
	perBatch := max(highest(f.profile.levels).perBatch, roles.Total(saved))
	if f.neverTrains() {
		return []Advice{{
			Text:       "Autograd is on in this loop, but no backward pass has followed. If it only evaluates, put it under torch.no_grad().",
			SavesBytes: saves(less(perBatch, 2*largest)),
		}}
	}
	already := slices.ContainsFunc(f.live, func(b *store.Event) bool {
		return passesThrough(f.Run.Stack(b.Stack), "torch/utils/checkpoint.py")
	})
	if already {
		return nil
	}
	return []Advice{{
		Text:       "Recompute activations in the backward pass: wrap each block in torch.utils.checkpoint.",
		SavesBytes: saves(less(perBatch, perBatch/4+3*largest)),
	}}
}

func (f *facts) optimizerRemedies() []Advice {
	if f.step.Kind != store.Training && f.profile.optimizer == nil {
		return nil
	}
	var advice []Advice
	state := f.bytesOf(roles.OptimizerState)
	if with := f.profile.optimizer; with != nil && !with.guessed {
		state = max(state, f.trained()*with.state)
		if with.scratch > 0 && highest(f.profile.later).perBatch == 0 {
			advice = append(advice, Advice{
				Text:       "Pass fused=True or foreach=False to the optimizer, so that it does not copy all of its state at once.",
				SavesBytes: saves(f.trained() * with.scratch),
			})
		}
	}
	if state > 0 {
		advice = append(advice, Advice{
			Text:       "Use an optimizer with less state (8-bit Adam, Adafactor, plain SGD), or shard its state.",
			SavesBytes: saves(state * 3 / 4),
		})
	}
	accumulates := slices.ContainsFunc(f.peers, func(row store.Step) bool { return row.Passes > 1 })
	if stale := roles.Total(f.withRole(f.old, roles.Gradients)); stale > 0 && !accumulates && f.step.Passes == 0 {
		advice = append(advice, Advice{
			Text:       "Unless gradients are being accumulated, call zero_grad() before the forward pass, so that the last ones are gone by then.",
			SavesBytes: saves(stale),
		})
	}
	return advice
}

// uselessRemedies names the folk remedies that the record shows to be no use.
func (f *facts) uselessRemedies(reason *finding) []string {
	if f.failure.Layer != store.Tensor || reason.cause == Fragmentation {
		return nil
	}
	useless := []string{"empty_cache() (PyTorch tried it)"}
	switch {
	case f.cache.Expandable || f.Run.Process(f.process.ID).Tensors != "reported" || reason.cause == TooLarge:
	case f.room.idle == 0:
		useless = append(useless, "expandable_segments (nothing is idle)")
	case f.atLeast > f.room.capacity():
		useless = append(useless, fmt.Sprintf("expandable_segments (only %s is idle)", size(f.room.idle)))
	case reason.cause == Growth || f.deficit() > 0:
		useless = append(useless, fmt.Sprintf("expandable_segments (the idle %s would soon go too)", size(f.room.idle)))
	}
	return useless
}
