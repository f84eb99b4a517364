package diagnose

import (
	"fmt"
	"slices"

	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/store"
)

// findFragmentation: the whole step would fit if the idle pieces were joined. Idle memory above the
// request proves nothing, so the step must fit, and every rule before this one must have passed.
func findFragmentation(f *facts) *finding {
	if !f.matters(f.room.idle, 200) || f.shortfall() == 0 || f.atLeast > f.room.capacity() || f.profile.unrolled {
		return nil
	}
	if f.deficit() > 0 && (!f.profile.estimated || !f.matters(f.room.idle, 4)) {
		return nil
	}
	if f.cache.IdleBytes > 0 && f.failure.Layer == store.Driver && f.failure.Flags&store.Framework == 0 {
		return nil
	}
	pins, pinned, elsewhere := f.pins()
	seen := &finding{
		decisive:   !f.profile.estimated || f.matters(f.room.idle, 12),
		confidence: confidenceIf(f.deficit() == 0 && f.matters(f.room.idle, 8)),
		bytes:      f.room.idle,
		summary: fmt.Sprintf("Enough is free, in the wrong pieces: %s is idle and %s is free, but no piece holds the %s asked for.",
			size(f.room.idle), size(f.room.spare), size(f.request)),
		sites:    joinSites(f.notedSites(pins, f.pinNote), f.sitesOf([]*store.Event{f.wanted})),
		evidence: []string{f.plainRequest()},
	}
	if pinned > 0 {
		seen.evidence = append(seen.evidence, fmt.Sprintf("PyTorch gives a block back only when it is empty, and live tensors pin %s. The largest gap is %s.",
			text.Plural(pinned, "block"), size(f.cache.LargestGap)))
	}
	idle := saves(f.room.idle)
	if elsewhere > f.room.idle/2 {
		seen.evidence = append(seen.evidence, fmt.Sprintf("%s of it belongs to other streams, and only they can use it.", size(elsewhere)))
		seen.advice = append(seen.advice, Advice{Text: "Allocate the large tensors on one stream.", SavesBytes: saves(elsewhere)})
	}
	switch {
	case f.Run.Process(f.process.ID).Tensors != "reported":
		seen.advice = append(seen.advice, Advice{Text: "Trim the pool (cudaMemPoolTrimTo), or lower its release threshold.", SavesBytes: idle})
	case !f.cache.Expandable && !usesSetting(f.Run, f.process.ID, "expandable_segments:True"):
		seen.advice = append(seen.advice, Advice{Text: "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.", SavesBytes: idle})
	}
	if kept := f.withRole(pins, roles.Kept); 2*len(kept) > len(pins) {
		seen.advice = append(seen.advice, Advice{
			Text:       fmt.Sprintf("Move what is kept from %s to the CPU, or allocate it before the large tensors.", line(f.sitesOf(kept), "each step")),
			SavesBytes: idle,
		})
		seen.wontHelp = []string{"empty_cache() (it gives back only empty blocks)"}
	} else if len(pins) > 0 {
		seen.advice = append(seen.advice, Advice{
			Text:       "Call torch.cuda.empty_cache() just after the largest temporary is freed, before anything that lasts is cut from its block.",
			SavesBytes: idle,
		})
	}
	return seen
}

// pins returns the tensors that keep the idlest blocks from being given back, how many such blocks there
// are, and what is idle in the blocks of other streams.
func (f *facts) pins() (tensors []*store.Event, blocks int, elsewhere uint64) {
	var explained uint64
	for i := range f.cache.Blocks {
		block := &f.cache.Blocks[i]
		if len(block.Tensors) == 0 {
			continue
		}
		if block.Tensors[0].Stream != f.failure.Stream {
			elsewhere += block.IdleBytes
		}
		if 10*explained >= 9*f.cache.IdleBytes {
			continue
		}
		explained += block.IdleBytes
		blocks++
		// This step's tensors will go; the survivors of earlier ones are what holds the block.
		inside := pointers(block.Tensors)
		if old := slices.DeleteFunc(slices.Clone(inside), func(t *store.Event) bool { return t.Birth >= f.step.First }); len(old) > 0 {
			inside = old
		}
		tensors = append(tensors, inside...)
	}
	return tensors, blocks, elsewhere
}

func (f *facts) pinNote(g *siteGroup) string { return f.countNote(g) + "; they pin the blocks" }
