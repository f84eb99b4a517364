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

// margin keeps a suggested batch clear of the estimate's own error.
const margin = 0.9

// wholeNeed is an estimate of the peak of this step or of any like it, the optimizer included.
func (f *facts) wholeNeed() uint64 { return max(f.need, highest(f.profile.later).total()) }

// lowerBound is a size of card below which the job cannot finish as it is.
func (f *facts) lowerBound() uint64 {
	bound := max(f.atLeast, f.room.capacity()+1)
	if with := f.profile.optimizer; with != nil && !with.guessed && f.step.Passes > 0 && f.wanted.Flags&store.InBackward == 0 {
		bound = max(bound, f.profile.later[0].fixed-f.trained()*with.scratch)
	}
	return bound + f.room.context
}

// fit says which share of the batch would finish, and returns the advice that follows from that.
func (f *facts) fit(d *Diagnosis) []Advice {
	p := &f.profile
	levels := slices.Concat(p.levels, p.later)
	capacity := f.room.capacity()
	top := highest(levels)
	d.Fit.Text = fmt.Sprintf("The job needs at least %s.", size(*d.Fit.NeedsAtLeastBytes))
	if p.partial {
		d.Fit.Text = fmt.Sprintf("It had come to %s when it failed. The record cannot tell how much more was to follow.", size(*d.Fit.NeedsAtLeastBytes))
	}
	factor := largestFactor(levels, capacity)
	if factor > 0 && p.partial || f.step.Kind == store.Setup && !f.Is(f.wanted, steps.Building) {
		return nil
	}
	d.Fit.FixedBytes = &top.fixed
	d.Fit.PerBatchBytes = &top.perBatch
	if factor == 0 {
		return f.noBatchFits(d, levels)
	}
	factor = roundDown(margin * min(largestFactor(levels, capacity-f.waste(top)), 1))
	if factor == 0 {
		return f.noBatchFits(d, levels)
	}
	if top.perBatch == 0 {
		return nil
	}
	d.Fit.BatchFactor = &factor
	d.Fit.Text = fmt.Sprintf("About %s of this batch. By estimate all of it needs %s, of which %s is fixed%s.",
		formatFactor(factor), size(max(top.total()+f.room.context, *d.Fit.NeedsAtLeastBytes)), size(top.fixed+f.room.context), p.assuming())
	if factor < 0.1 && d.Cause != DoesNotFit && len(d.Advice) > 0 {
		return nil
	}
	advice := fmt.Sprintf("Use about %s of this batch", formatFactor(factor))
	if f.step.Kind == store.Training || p.optimizer != nil {
		advice += ", and accumulate gradients to make up the rest"
	}
	return []Advice{{
		Text:       advice + ".",
		SavesBytes: saves(max(uint64((1-factor)*float64(top.perBatch)), less(top.total(), capacity))),
	}}
}

// waste is how much of the room to leave for idle pieces. PyTorch's default allocator has the most, and they
// are among the blocks that come and go with the batch.
func (f *facts) waste(top level) uint64 {
	capacity := f.room.capacity()
	if f.Run.Process(f.process.ID).Tensors != "reported" || f.cache.Expandable {
		return capacity / 100
	}
	return max(capacity/100, less(capacity, top.fixed)/14)
}

func (f *facts) noBatchFits(d *Diagnosis, levels []level) []Advice {
	p := &f.profile
	capacity := f.room.capacity()
	fixed := slices.MaxFunc(levels, func(a, b level) int { return cmp.Compare(a.fixed, b.fixed) }).fixed
	d.Fit.FixedBytes = &fixed
	d.Fit.NoBatchFits = true
	d.Fit.Text = fmt.Sprintf("No batch is small enough: what does not depend on it comes to about %s%s, and there is %s.",
		size(fixed), p.assuming(), size(capacity))
	if f.step.Kind == store.Setup {
		d.Fit.Text = fmt.Sprintf("No batch is small enough: the weights had come to %s, and the record cannot tell how many more were to load.",
			size(f.bytesOf(roles.Weights)+f.request))
	}
	if p.optimizer != nil && p.optimizer.guessed {
		if plain := roundDown(margin * largestFactor(slices.Concat(p.levels, f.laterLevels(p.levels, &plainSGD)), capacity)); plain > 0 && plain < 1 {
			d.Fit.Text += fmt.Sprintf(" With plain SGD, about %s of this batch would fit.", formatFactor(plain))
			return nil
		}
	}
	d.WillNotHelp = append(d.WillNotHelp, "a smaller batch")
	if f.step.Kind != store.Setup && (d.Cause == DoesNotFit || d.Cause == LateState) {
		return []Advice{{Text: "Train fewer of the weights (freeze layers, or use adapters), or shard the model and its state over several cards."}}
	}
	return nil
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
