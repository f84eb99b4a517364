// Package blocks says which tensors sit in which of PyTorch's driver blocks, and so what is idle in
// them and what keeps them from being given back.
package blocks

import (
	"cmp"
	"slices"
	"sort"

	"github.com/cudaguard/cudaguard/store"
)

// Block is a driver block that tensors are carved from.
type Block struct {
	Driver     store.Event
	Tensors    []store.Event // by address
	IdleBytes  uint64
	LargestGap uint64
}

// Cache is the blocks of one process on one card.
type Cache struct {
	// Blocks has the most idle first. It leaves out the pieces of expandable segments, whose addresses
	// are not those of the tensors in them.
	Blocks []Block
	// IdleBytes is what the allocator holds beyond its tensors, in expandable segments too.
	IdleBytes uint64
	// EmptyBytes is the part of IdleBytes in blocks without a tensor, which empty_cache() gives back.
	EmptyBytes uint64
	LargestGap uint64
	Expandable bool
}

// Map places the live tensors of one process on one card in their blocks.
func Map(live []store.Event, process store.ProcessID, card store.CardID) Cache {
	var cache Cache
	var tensors []store.Event
	var held, used uint64
	for _, block := range live {
		switch {
		case block.Process != process || block.Card != card:
		case block.Layer == store.Tensor:
			tensors = append(tensors, block)
			used += block.Bytes
		case block.Flags&store.Framework == 0:
		case block.Kind == store.VMM:
			cache.Expandable = true
			held += block.Bytes
		default:
			cache.Blocks = append(cache.Blocks, Block{Driver: block})
			held += block.Bytes
		}
	}
	cache.IdleBytes = held - min(held, used)

	slices.SortFunc(tensors, func(a, b store.Event) int { return cmp.Compare(a.Address, b.Address) })
	for i := range cache.Blocks {
		block := &cache.Blocks[i]
		block.place(tensors)
		cache.LargestGap = max(cache.LargestGap, block.LargestGap)
		if len(block.Tensors) == 0 {
			cache.EmptyBytes += block.IdleBytes
		}
	}
	slices.SortStableFunc(cache.Blocks, func(a, b Block) int { return cmp.Compare(b.IdleBytes, a.IdleBytes) })
	return cache
}

func (b *Block) place(tensors []store.Event) {
	from := func(address uint64) int {
		return sort.Search(len(tensors), func(i int) bool { return tensors[i].Address >= address })
	}
	at := b.Driver.Address
	end := max(at, at+b.Driver.Bytes)
	b.Tensors = tensors[from(at):from(end)]
	for _, tensor := range b.Tensors {
		b.gap(at, tensor.Address)
		at = max(at, tensor.Address+tensor.Bytes)
	}
	b.gap(at, end)
}

func (b *Block) gap(from, to uint64) {
	if to > from {
		b.IdleBytes += to - from
		b.LargestGap = max(b.LargestGap, to-from)
	}
}
