package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/control/steps"
	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/store"
)

// findGrowth: sites hold more with every step, and what they have gained covers the shortfall.
func findGrowth(f *facts) *finding {
	h, g := f.grower()
	if bytes, rises := f.overheadGrowth(); bytes > g.bytes && f.matters(bytes, 5) {
		return f.growthOfOverhead(bytes, rises)
	}
	if !f.matters(g.bytes, 100) {
		return nil
	}
	bounded := max(f.changes.carriedBytes(), f.changes.stateBytes())
	perStep, count := h.pace(g)
	unit := h.unit()
	if count > h.step.Batch {
		unit = "step" // it began before this stretch of evaluation
	}
	seen := &finding{
		decisive:   f.covers(g.bytes) && f.outweighsIdle(g.bytes) && (2*g.bytes > bounded || !f.covers(bounded)),
		confidence: confidenceIf((g.generations > 2 || 2*g.swollen > g.bytes) && 4*g.transient < 3*g.bytes),
		bytes:      g.bytes,
		summary:    "Memory grows as the job runs, and is never released.",
		aside:      fmt.Sprintf("%s has built up over the steps", size(g.bytes)),
		sites:      h.growthSites(g),
		evidence:   []string{f.innocentRequest()},
		trend:      h.trend(floorOf),
	}
	if g.stacks[f.wanted.Stack] && g.swollen > 0 {
		seen.evidence = []string{f.plainRequest()}
	}
	if h.mayBeSetUp(g) {
		seen.confidence = Medium
		seen.evidence = append(seen.evidence, "The loop frees nothing at all. If it is the set-up, then what it builds does not fit.")
	}
	if h.step.Kind == store.Iteration && h.keepsGraph(g) && h.Run.Stack(g.blocks[0].Stack).Optimizer != "" {
		seen.confidence = Medium
		seen.evidence = append(seen.evidence, "No backward pass has run yet. If these steps are one long forward pass, it does not fit: shorten it.")
	}
	switch {
	case 4*g.transient >= 3*g.bytes:
		seen.summary = fmt.Sprintf("Each %s asks for more than the last, by about %s.", h.unit(), size(perStep))
		seen.trend = h.trend(peakOf)
	case count > 0 && 2*g.swollen < g.bytes && uint64(2*g.generations) < count && !h.lostSteps():
		seen.summary = fmt.Sprintf("Memory grows by %s about every %s steps, and is never released.",
			size(perStep*count/uint64(g.generations)), text.Count((count+uint64(g.generations)/2)/uint64(g.generations)))
	case count > 0:
		seen.summary = fmt.Sprintf("Memory grows by %s with every %s and is never released.", size(perStep), unit)
	}
	if h != f.holding {
		seen.summary = fmt.Sprintf("In pid %d, another process of the job: %s", f.Run.Process(h.process.ID).PID, lowerFirst(seen.summary))
	}
	seen.advice = []Advice{{Text: h.growthFix(g, line(seen.sites, "the steps")), SavesBytes: saves(g.bytes)}}
	if h == f.holding && perStep > 0 && f.step.Kind.Numbered() && !f.lostSteps() && f.failure.Layer == store.Tensor && g.swollen == 0 && 2*uint64(g.generations) > count {
		seen.wontHelp = []string{fmt.Sprintf("half the batch (fails again by about step %s)",
			text.Count(2*f.step.Number+highest(f.profile.levels).perBatch/perStep))}
	} else {
		seen.wontHelp = []string{"a larger card or a smaller batch (they only put it off)"}
	}
	return seen
}

// growthOfOverhead: what grows is in no block, so only the driver's own count shows it.
func (f *facts) growthOfOverhead(bytes uint64, rises int) *finding {
	seen := &finding{
		decisive:   f.covers(bytes),
		confidence: confidenceIf(f.failure.Flags&store.Context != 0),
		bytes:      bytes,
		summary:    fmt.Sprintf("What the driver holds for the process outside its allocations has risen %d times, by %s in all.", rises, size(bytes)),
		aside:      fmt.Sprintf("the driver's own memory has grown by %s", size(bytes)),
		evidence:   []string{f.plainRequest()},
		advice: []Advice{{
			Text:       "Something makes contexts, modules, graphs or library handles again and again. Make them once, or destroy each.",
			SavesBytes: saves(bytes),
		}},
	}
	if f.failure.Flags&store.Context != 0 {
		seen.sites = f.notedSites([]*store.Event{f.wanted}, func(*siteGroup) string { return "makes a context" })
	}
	return seen
}

func (h *holding) growthSites(g *growth) []Site {
	kept := roles.Where(g.blocks, func(b *store.Event) bool { return b.Birth < h.step.First })
	if 2*g.swollen > g.bytes {
		kept = g.blocks
	}
	_, count := h.pace(g)
	return h.notedSites(kept, func(group *siteGroup) string {
		note := h.countNote(group)
		each := ratio(uint64(len(group.blocks)), count)
		switch {
		case h.habit(group.blocks[0]).swells() && 2*g.swollen > g.bytes:
			return note + "; larger each time"
		case count > 2 && each > 0.9 && each < 1.1:
			return note + "; one per " + h.unit()
		case count > 2 && each > 1.9:
			return fmt.Sprintf("%s; %.0f per %s", note, each, h.unit())
		}
		return note
	})
}

// keepsGraph reports whether most of what has built up was made with autograd on.
func (h *holding) keepsGraph(g *growth) bool {
	return 2*roles.Total(roles.Where(g.blocks, func(b *store.Event) bool { return b.Flags&store.Grad != 0 })) > g.bytes
}

// growthFix names the usual keepers. The record shows what is kept, never the reference that keeps it.
func (h *holding) growthFix(g *growth, where string) string {
	var graph, all uint64
	stacks := 0
	for _, blocks := range byStack(g.blocks) {
		all += roles.Total(blocks)
		if blocks[0].Flags&store.Grad != 0 && h.Is(blocks[0], steps.InModule) {
			graph += roles.Total(blocks)
			stacks++
		}
	}
	largest := slices.MaxFunc(g.blocks, func(a, b *store.Event) int { return cmp.Compare(a.Bytes, b.Bytes) })
	switch {
	case 4*g.transient >= 3*g.bytes:
		return fmt.Sprintf("Something that feeds %s gets longer with each step, such as a context or a history. Give it a limit.", where)
	case 2*g.swollen > g.bytes:
		return fmt.Sprintf("What %s makes is replaced by a larger copy again and again. Limit its length, or collect the pieces on the host.", where)
	case largest.Layer == store.Driver:
		return fmt.Sprintf("Free what %s allocates, on every path, or allocate it once. If it is a cache, give it a limit.", where)
	case h.Is(largest, steps.Building):
		return fmt.Sprintf("Each model that %s builds stays alive. Drop the last one and its optimizer, or move it to the CPU, before the next.", where)
	case stacks > 1 && 2*graph > all:
		return fmt.Sprintf("Something keeps each step's autograd graph from %s. Look for a running total, a list or a state "+
			"carried between steps, and use .item() or .detach(), or torch.no_grad() where nothing trains.", where)
	}
	return fmt.Sprintf("Something keeps what %s makes: a list, a hook, or a running total with its autograd graph. "+
		"Keep .item() or .detach().cpu() instead; a slice holds its whole tensor.", where)
}

func lowerFirst(sentence string) string {
	if sentence == "" || sentence[0] < 'A' || sentence[0] > 'Z' {
		return sentence
	}
	return string(sentence[0]-'A'+'a') + sentence[1:]
}
