package diagnose

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/control/steps"
	"github.com/cudaguard/cudaguard/store"
)

// margin keeps a suggested batch clear of the allocator's waste and of the estimate's own error.
const margin = 0.9

// wholeNeed is an estimate of the peak of this step or of any like it, the optimizer included.
func (f *facts) wholeNeed() uint64 { return max(f.need, highest(f.profile.later).total()) }

// advise adds the remedies that any cause may have, drops those that free too little, and ranks the rest.
func (f *facts) advise(d *Diagnosis, reason *finding) {
	d.WillNotHelp = append(f.uselessRemedies(reason), reason.wontHelp...)
	if f.card == store.NoCard {
		return
	}
	if reason.batchMatters || reason.cause == TooLarge {
		d.Fit.NeedsAtLeastBytes = saves(f.lowerBound())
	}
	if reason.batchMatters {
		f.fit(d)
		d.Advice = slices.Concat(d.Advice, f.otherCardRemedy())
		if reason.cause == DoesNotFit || reason.cause == LateState || reason.cause == CarryOver {
			d.Advice = slices.Concat(d.Advice, f.autogradRemedies(), f.optimizerRemedies())
		}
	}
	gap := max(less(f.wholeNeed(), f.room.capacity()), 1)
	own := func(a Advice) bool {
		return slices.ContainsFunc(reason.advice, func(b Advice) bool { return a.Text == b.Text })
	}
	d.Advice = slices.DeleteFunc(d.Advice, func(a Advice) bool { return a.SavesBytes != nil && *a.SavesBytes < gap && !own(a) })
	slices.SortStableFunc(d.Advice, func(a, b Advice) int {
		return cmp.Compare(*cmp.Or(b.SavesBytes, new(uint64)), *cmp.Or(a.SavesBytes, new(uint64)))
	})
	// Of a step that never finished, claim no more than was seen.
	for _, advice := range d.Advice {
		if advice.SavesBytes != nil {
			*advice.SavesBytes = min(*advice.SavesBytes, max(f.atLeast, f.room.total))
		}
	}
	if f.room.capped {
		d.Evidence = append(d.Evidence, "PyTorch refused without asking the driver, as it does past set_per_process_memory_fraction.")
		d.Advice = append(d.Advice, Advice{Text: fmt.Sprintf("Raise that fraction: the card had %s free.", size(f.room.free))})
	}
}

// lowerBound is a size of card below which the job cannot finish as it is.
func (f *facts) lowerBound() uint64 {
	bound := f.atLeast
	if with := f.profile.optimizer; with != nil && !with.guessed && f.step.Passes > 0 && f.wanted.Flags&store.InBackward == 0 {
		bound = max(bound, f.profile.later[0].fixed-f.trained()*with.scratch)
	}
	return bound + f.room.context
}

// fit says which share of the batch would finish.
func (f *facts) fit(d *Diagnosis) {
	p := &f.profile
	levels := slices.Concat(p.levels, p.later)
	capacity := f.room.capacity()
	top := highest(levels)
	d.Fit.Text = fmt.Sprintf("The job needs at least %s.", size(*d.Fit.NeedsAtLeastBytes))
	factor := largestFactor(levels, capacity)
	if factor > 0 && p.partial || f.step.Kind == store.Setup && !f.Is(f.wanted, steps.Building) {
		return
	}
	d.Fit.FixedBytes = &top.fixed
	d.Fit.PerBatchBytes = &top.perBatch
	if factor == 0 {
		f.noBatchFits(d, levels)
		return
	}
	factor = roundDown(min(margin*largestFactor(levels, capacity-capacity/100), margin))
	if factor == 0 || top.perBatch == 0 {
		return
	}
	d.Fit.BatchFactor = &factor
	d.Fit.Text = fmt.Sprintf("About %s of this batch. All of it needs at least %s, and by estimate %s, of which %s is fixed%s.",
		formatFactor(factor), size(*d.Fit.NeedsAtLeastBytes), size(top.total()+f.room.context), size(top.fixed+f.room.context), p.assuming())
	if factor < 0.1 && d.Cause != DoesNotFit && len(d.Advice) > 0 {
		return
	}
	advice := fmt.Sprintf("Use about %s of this batch", formatFactor(factor))
	if f.step.Kind == store.Training || p.optimizer != nil {
		advice += ", and accumulate gradients to make up the rest"
	}
	d.Advice = append(d.Advice, Advice{
		Text:       advice + ".",
		SavesBytes: saves(max(uint64((1-factor)*float64(top.perBatch)), less(top.total(), capacity))),
	})
}

func (f *facts) noBatchFits(d *Diagnosis, levels []level) {
	p := &f.profile
	capacity := f.room.capacity()
	fixed := slices.MaxFunc(levels, func(a, b level) int { return cmp.Compare(a.fixed, b.fixed) }).fixed
	d.Fit.FixedBytes = &fixed
	d.Fit.NoBatchFits = true
	d.Fit.Text = fmt.Sprintf("No batch is small enough: what does not depend on it comes to about %s%s, and there is %s.",
		size(fixed), p.assuming(), size(capacity))
	if f.step.Kind == store.Setup {
		d.Fit.Text = fmt.Sprintf("No batch is small enough: the job needs at least %s before it has one.", size(*d.Fit.NeedsAtLeastBytes))
	}
	if p.optimizer != nil && p.optimizer.guessed {
		if plain := roundDown(margin * largestFactor(slices.Concat(p.levels, f.laterLevels(p.levels, &plainSGD)), capacity)); plain > 0 && plain < 1 {
			d.Fit.Text += fmt.Sprintf(" With plain SGD, about %s of this batch would fit.", formatFactor(plain))
			return
		}
	}
	d.WillNotHelp = append(d.WillNotHelp, "a smaller batch")
	if f.step.Kind != store.Setup && (d.Cause == DoesNotFit || d.Cause == LateState) {
		d.Advice = append(d.Advice, Advice{Text: "Train fewer of the weights (freeze layers, or use adapters), or shard the model and its state over several cards."})
	}
}

func (p *profile) assuming() string {
	switch {
	case p.optimizer == nil:
		return ""
	case p.optimizer.guessed:
		return " (if the optimizer is like Adam)"
	}
	return fmt.Sprintf(" (%s)", p.optimizer.name)
}

// roundDown keeps two significant digits.
func roundDown(factor float64) float64 {
	if factor <= 1e-9 || math.IsInf(factor, 0) {
		return 0
	}
	scale := math.Pow(10, 1-math.Floor(math.Log10(factor)))
	return math.Floor(factor*scale+1e-9) / scale
}

func formatFactor(factor float64) string { return fmt.Sprintf("%.2g", factor) }

func (f *facts) otherCardRemedy() []Advice {
	other := f.roomiestCard()
	if other == nil || f.quotaBinds() || f.State.Card(other.id).Usage > 0 || f.room.siblingBytes > 0 {
		return nil
	}
	gain := less(other.free, f.room.capacity()+f.room.context)
	if gain == 0 || other.free < f.atLeast {
		return nil
	}
	return []Advice{{
		Text:       fmt.Sprintf("Run on %s, which has %s free: CUDA_VISIBLE_DEVICES=%s.", f.cardName(other.id), size(other.free), f.Run.Card(other.id).UUID),
		SavesBytes: saves(max(gain, less(f.wholeNeed(), f.room.capacity()))),
	}}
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
	neverTrains := f.step.Passes == 0 && (f.step.Kind == store.Evaluation || f.step.Kind == store.Iteration && len(f.peers) > 0)
	if neverTrains {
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
	if f.failure.Layer != store.Tensor || f.card == store.NoCard {
		return nil
	}
	if reason.cause == Fragmentation {
		return []string{"empty_cache() at this point (it gives back only empty blocks)"}
	}
	useless := []string{"empty_cache() (PyTorch tried it)"}
	switch {
	case f.cache.Expandable || f.Run.Process(f.process.ID).Tensors != "reported" || reason.cause == TooLarge:
	case f.atLeast > f.room.capacity():
		useless = append(useless, fmt.Sprintf("expandable_segments (only %s is idle)", size(f.room.idle)))
	case reason.cause == Growth || f.deficit() > 0:
		useless = append(useless, fmt.Sprintf("expandable_segments (the idle %s would soon go too)", size(f.room.idle)))
	}
	return useless
}
