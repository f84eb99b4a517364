package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/control/scene"
	"github.com/cudaguard/cudaguard/control/steps"
	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/store"
)

// withoutFailure describes a run in which no allocation failed for good, at its peak.
func withoutFailure(run *replay.Run, whole bool) (*Diagnosis, error) {
	d := &Diagnosis{Cause: None, Confidence: High, Headline: ending(run), Summary: "The job allocated no GPU memory."}
	peak, err := run.Moment(replay.AtPeak)
	if err != nil {
		return nil, err
	}
	state, err := run.Near(peak.Index)
	if err != nil {
		return nil, err
	}
	s := scene.Still(run, state)
	warnings := []func(*replay.Run, *Diagnosis) error{warnOfGrowth, warnOfNearMisses}
	if whole {
		warnings = append(warnings, warnOfUnfreed)
		if s, err = scene.Load(run, state); err != nil {
			return nil, err
		}
	}
	h := fullest(s)
	if h != nil {
		h.describePeak(d)
	}
	if !whole {
		d.Ledger = nil // its roles need the events
	}
	for _, add := range warnings {
		if err := add(run, d); err != nil {
			return nil, err
		}
	}
	if run.Run.HostOOMKill {
		blameHost(run, d)
	} else if h != nil {
		h.suspectPool(d)
	}
	return d, nil
}

func ending(run *replay.Run) string {
	length := text.Duration(run.Length())
	if steps := run.Summary.Steps; steps > 0 && run.Run.LostEvents == 0 {
		length = text.Plural(steps, "step") + " in " + length
	}
	switch {
	case run.Running:
		return "running, " + length
	case run.Run.Signal != "":
		return fmt.Sprintf("ended by %s after %s; no GPU allocation caused it", run.Run.Signal, length)
	case run.Run.ExitCode != nil && *run.Run.ExitCode != 0:
		return fmt.Sprintf("exited with %d after %s; no GPU allocation caused it", *run.Run.ExitCode, length)
	case run.Run.ExitCode != nil:
		return "finished " + length
	}
	return "recorded " + length
}

// fullest returns the largest process on the card that is nearest to full, or nil.
func fullest(s *scene.Scene) *holding {
	run, state := s.Run, s.State
	holders := slices.DeleteFunc(state.Holders(), func(h store.Holder) bool { return h.Card == store.NoCard || h.Exited || h.InUse() == 0 })
	if len(holders) == 0 {
		return nil
	}
	fill := func(h *store.Holder) float64 {
		return ratio(state.Card(h.Card).InUse.Live, min(run.Card(h.Card).TotalBytes, state.Quota(h.Card)))
	}
	top := slices.MaxFunc(holders, func(a, b store.Holder) int {
		return cmp.Or(cmp.Compare(fill(&a), fill(&b)), cmp.Compare(a.InUse(), b.InUse()))
	})
	return newHolding(s, roles.In(s), top.Process, top.Card, nil)
}

func (h *holding) describePeak(d *Diagnosis) {
	r := h.measureRoom(nil)
	// Idle cache is headroom: PyTorch gives it back before it fails.
	spare := r.spare + r.idle
	of := "its " + size(r.total)
	if r.limit < r.total {
		of = "the quota of " + size(r.limit)
	}
	d.Summary = fmt.Sprintf("At its peak the job needed %s on %s, and had %s (%s) of %s to spare.",
		size(r.inUse+r.context+r.siblingBytes), h.cardName(h.card), size(spare), percent(spare, r.limit), of)
	d.Ledger = r.ledger
	d.Fit.NeedsAtLeastBytes = saves(r.inUse + r.context + r.siblingBytes)
	d.Trend = drawTrend(mainLoop(scene.Rows(h.Run, h.process.ID, h.Run.Summary.Events), h.card), h.card, peakOf)
	if r.limit > 0 && spare < r.limit/10 {
		d.warn("headroom", "Only %s was to spare on %s at the peak. A slightly larger input may not fit.", size(spare), h.cardName(h.card))
	}
}

func (d *Diagnosis) warn(kind, format string, args ...any) {
	d.Warnings = append(d.Warnings, Warning{Kind: kind, Text: fmt.Sprintf(format, args...)})
}

// warnOfGrowth reports the process and card whose floor has climbed the most.
func warnOfGrowth(run *replay.Run, d *Diagnosis) error {
	found := climbingLoops(run)
	if len(found) == 0 {
		return nil
	}
	worst := slices.MaxFunc(found, func(a, b climbingLoop) int { return cmp.Compare(a.risen, b.risen) })
	rows, card := worst.rows, worst.card
	last := &rows[len(rows)-1]
	state, err := run.Near(last.First + 1)
	if err != nil {
		return err
	}
	s, err := scene.Load(run, state)
	if err != nil {
		return err
	}
	h := newHolding(s, roles.In(s), last.Process, card, nil)
	grown := h.measureGrowth()
	d.Sites = h.growthSites(&grown)
	d.Trend = drawTrend(rows, card, floorOf)
	if card == store.NoCard {
		d.warn("growth", "Pinned or managed memory %s.", worst.describe(store.Unknown, last.Number))
		return nil
	}
	r := h.measureRoom(nil)
	from := ""
	if len(d.Sites) > 0 {
		from = fmt.Sprintf(" It is allocated at %s.", line(d.Sites, ""))
	}
	d.warn("growth", "The floor on %s %s.%s", h.cardName(card), worst.describe(less(r.capacity(), last.On(card).Peak), last.Number), from)
	return nil
}

func warnOfNearMisses(run *replay.Run, d *Diagnosis) error {
	caught := slices.IndexFunc(run.Failures, func(e store.Episode) bool { return e.Outcome == store.Caught })
	count := text.Plural(run.Summary.Failures, "request")
	switch {
	case caught >= 0:
		first := &run.Failures[caught]
		d.warn("near-miss", "%s failed, and the program went on. See why: cudaguard dump %s --at oom:%d", count, run.Run.ID, first.Number)
	case len(run.Failures) > 0:
		d.warn("near-miss", "%s found no room, but succeeded on a retry. Each retry stalls the card.", count)
	}
	if run.Summary.Crossings > 0 {
		d.warn("quota", "The job went past its quota %s, and was let through. See why: cudaguard dump %s --at crossing",
			text.Plural(run.Summary.Crossings, "time"), run.Run.ID)
	}
	return nil
}

// warnOfUnfreed reports the driver blocks that processes held as they exited well. PyTorch's cache is
// never freed, and a process that is killed has had no chance.
func warnOfUnfreed(run *replay.Run, d *Diagnosis) error {
	if run.Running {
		return nil
	}
	end, err := run.Moment(replay.AtEnd)
	if err != nil {
		return err
	}
	state, err := run.State(end)
	if err != nil {
		// The end of a damaged run is lost, which its notes say.
		return nil //nolint:nilerr
	}
	unfreed := roles.Where(pointers(state.Blocks()), func(b *store.Event) bool {
		process := run.Process(b.Process)
		frames := run.Stack(b.Stack).Frames
		// What PyTorch and its libraries keep for themselves is not the user's to free.
		installed := process.Tensors != "" && (b.Card == store.NoCard || !slices.ContainsFunc(frames, func(f store.Frame) bool { return f.User }) ||
			slices.ContainsFunc(frames, func(f store.Frame) bool { return strings.Contains(f.Module, "libtorch") }))
		return b.Layer == store.Driver && steps.InUse(b) && process.ExitCode != nil && *process.ExitCode == 0 && !installed
	})
	if len(unfreed) == 0 {
		return nil
	}
	where := ""
	switch groups := bySite(unfreed, func(id store.StackID) (store.Site, *store.Frame) { return run.Site(id), nil }); {
	case len(groups) == 1:
		where = ", from " + groups[0].site.Label()
	case len(groups) > 1:
		where = ", the most from " + groups[0].site.Label()
	}
	d.warn("never-freed", "%s in %s was never freed%s. See it all: cudaguard dump %s --at end",
		size(roles.Total(unfreed)), text.Plural(len(unfreed), "block"), where, run.Run.ID)
	return nil
}

func blameHost(run *replay.Run, d *Diagnosis) {
	d.Cause = Host
	d.Headline = "killed by the kernel for want of host memory, after " + text.Duration(run.Length())
	d.Evidence = []string{"No GPU allocation failed. " + d.Summary}
	d.Summary = "The machine, or the job's cgroup, ran out of ordinary memory. The card did not."
	d.Advice = []Advice{{Text: "Give the job more host memory, or use fewer loader workers and keep less on the CPU."}}
	d.WillNotHelp = []string{"a larger card", "empty_cache()"}
	for _, tally := range run.Summary.Cards {
		if pinned := tally.Layers[store.Driver].Peak; tally.Card == store.NoCard && pinned > 0 {
			d.Evidence = append(d.Evidence, fmt.Sprintf("Up to %s of it was pinned or managed.", size(pinned)))
		}
	}
}

// suspectPool covers frameworks such as JAX, which take the card at their start and later run out inside
// it without another word to the driver.
func (h *holding) suspectPool(d *Diagnosis) {
	code := h.Run.Run.ExitCode
	if code == nil || *code == 0 || h.Run.Process(h.process.ID).Tensors != "" || len(h.live) == 0 {
		return
	}
	pool := slices.MaxFunc(h.live, func(a, b *store.Event) int { return cmp.Compare(a.Bytes, b.Bytes) })
	whole := min(h.Run.Card(h.card).TotalBytes, h.State.Quota(h.card))
	if 10*pool.Bytes < 7*whole {
		return
	}
	d.Cause = Unknown
	d.Confidence = Low
	d.Headline = fmt.Sprintf("exited with %d after %s; no driver allocation failed", *code, text.Duration(h.Run.Length()))
	d.Summary = fmt.Sprintf("One block holds %s of the card, as a framework's own pool does. If the job ran out of memory, it was inside that pool.",
		percent(pool.Bytes, whole))
	d.Sites = h.sitesOf([]*store.Event{pool})
	d.Missing = []string{"What a pool gives out cannot be seen. For JAX, run again with XLA_PYTHON_CLIENT_ALLOCATOR=platform; " +
		"for TensorFlow, with TF_GPU_ALLOCATOR=cuda_malloc_async."}
}
