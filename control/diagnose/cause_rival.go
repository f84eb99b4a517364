package diagnose

import (
	"fmt"
	"math"
	"path"
	"strings"

	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/control/steps"
	"github.com/cudaguard/cudaguard/store"
)

// findRival: another allocator in the same process holds what the one that failed needs.
func findRival(f *facts) *finding {
	if f.hiddenCache() == "PyTorch" && f.stepsDone() {
		return nil
	}
	if starved := findStarvedLibrary(f); starved != nil {
		return starved
	}
	blocks, clear := f.rivalBlocks()
	held := roles.Total(blocks)
	var arrived uint64
	for _, block := range blocks {
		if len(f.peers) > 0 && block.Birth > f.peers[0].Last {
			arrived += block.Bytes
		}
	}
	decisive, confidence := f.blame(held, arrived)
	if !decisive && !f.matters(held, 10) {
		return nil
	}
	if !clear {
		confidence = Medium
	}
	seen := &finding{
		decisive:   decisive,
		confidence: confidence,
		bytes:      held,
		summary: fmt.Sprintf("Another allocator in this process holds %s (%s of the card), which the one that failed cannot use.",
			size(held), percent(held, f.room.total)),
		aside:        fmt.Sprintf("another allocator in the process holds %s", size(held)),
		sites:        f.sitesOf(blocks),
		evidence:     []string{f.plainRequest()},
		batchMatters: true,
	}
	seen.advice = []Advice{{Text: f.rivalSetting(blocks, seen.sites), SavesBytes: saves(held)}}
	return seen
}

// findStarvedLibrary: PyTorch empties its cache when it runs short itself, but not for anyone else.
func findStarvedLibrary(f *facts) *finding {
	idle := f.cache.IdleBytes
	if f.failure.Layer == store.Tensor || f.failure.Flags&store.Framework != 0 || idle == 0 || idle < f.shortfall() {
		return nil
	}
	var cached []*store.Event
	for i := range f.cache.Blocks {
		if block := &f.cache.Blocks[i]; 2*block.IdleBytes > block.Driver.Bytes {
			cached = append(cached, &block.Driver)
		}
	}
	fix := "Call torch.cuda.empty_cache() before the library allocates."
	if !f.cache.Expandable && f.cache.EmptyBytes < f.shortfall() {
		fix = "Let the library allocate before PyTorch's cache has grown, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True " +
			"and call torch.cuda.empty_cache() first."
	}
	return &finding{
		decisive:   f.growth.bytes <= idle,
		confidence: High,
		bytes:      idle,
		summary:    fmt.Sprintf("PyTorch's cache holds %s idle, and the request came from another library, which cannot use it.", size(idle)),
		aside:      fmt.Sprintf("PyTorch's cache holds %s idle, which the library cannot use", size(idle)),
		sites:      joinSites(f.sitesOf(cached), f.sitesOf([]*store.Event{f.wanted})),
		evidence:   []string{f.plainRequest()},
		advice:     []Advice{{Text: fix, SavesBytes: saves(idle)}},
	}
}

// rivalBlocks returns what other allocators hold, and whether it is certain that they are others.
func (f *facts) rivalBlocks() (blocks []*store.Event, clear bool) {
	steady := roles.Where(f.live, func(b *store.Event) bool {
		return !f.growth.stacks[b.Stack] && (b.Stack != f.wanted.Stack || f.Is(b, steps.Blind))
	})
	if f.Run.Process(f.process.ID).Tensors != "" {
		return roles.Where(steady, func(b *store.Event) bool { return b.Layer != f.failure.Layer }), f.failure.Layer == store.Tensor
	}
	// With the driver layer alone, an allocator shows as a library that takes the card in a few large blocks.
	own := f.libraryOf(f.wanted)
	return roles.Where(steady, func(b *store.Event) bool {
		return f.matters(b.Bytes, 8) && f.libraryOf(b) != own || f.matters(b.Bytes, 3) && f.isShareOfFree(b)
	}), false
}

// libraryOf names the installed Python package that made a request, or else the native module.
func (f *facts) libraryOf(e *store.Event) string {
	module := ""
	for _, frame := range f.Run.Stack(e.Stack).Frames {
		if _, inside, installed := strings.Cut(frame.File, "-packages/"); installed && frame.Kind == store.Python {
			name, _, _ := strings.Cut(inside, "/")
			return name
		}
		if name := path.Base(frame.Module); module == "" && frame.Module != "" && !strings.HasPrefix(name, "libcuda") {
			module = name
		}
	}
	return module
}

// isShareOfFree reports whether a block is a multiple of 5% of the card, or of what was free, and no
// round size: it was sized from the card, as a pool is, and not from any data.
func (f *facts) isShareOfFree(block *store.Event) bool {
	before := roles.Total(roles.Where(f.live, func(b *store.Event) bool { return b.Birth < block.Birth }))
	for _, whole := range []uint64{f.room.total, less(f.room.limit, f.room.context+f.room.others+before)} {
		share := 100 * ratio(block.Bytes, whole)
		if math.Abs(share-5*math.Round(share/5)) < 0.03 && block.Bytes%(64<<20) != 0 {
			return true
		}
	}
	return false
}

var poolSettings = []struct{ library, variable, value, advice string }{
	{"jax", "XLA_PYTHON_CLIENT_PREALLOCATE", "false", "JAX takes most of the card at its start. Set XLA_PYTHON_CLIENT_PREALLOCATE=false."},
	{"tensorflow", "TF_FORCE_GPU_ALLOW_GROWTH", "true", "TensorFlow takes the card at its start. Set TF_FORCE_GPU_ALLOW_GROWTH=true, or hide the card from it."},
	{"cupy", "", "", "CuPy's pool keeps what its arrays have freed. Call cupy.get_default_memory_pool().free_all_blocks(), or set CUPY_GPU_MEMORY_LIMIT."},
}

func (f *facts) rivalSetting(blocks []*store.Event, sites []Site) string {
	env := f.Run.Process(f.process.ID).Env
	for _, group := range bySite(blocks, f.siteOf) {
		library := f.libraryOf(group.blocks[0])
		for _, known := range poolSettings {
			if strings.HasPrefix(library, known.library) && (known.variable == "" || !strings.EqualFold(env[known.variable], known.value)) {
				return known.advice
			}
		}
	}
	return fmt.Sprintf("Have %s take memory only as it needs it, or at least %s less.",
		line(sites, "the other allocator"), size(max(less(f.wholeNeed(), f.room.capacity()), f.shortfall())))
}
