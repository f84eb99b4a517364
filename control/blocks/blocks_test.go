package blocks_test

import (
	"testing"

	"github.com/cudaguard/cudaguard/control/blocks"
	"github.com/cudaguard/cudaguard/store"
)

func cached(address, bytes uint64) store.Event {
	return store.Event{Process: 1, Address: address, Bytes: bytes, Flags: store.Framework}
}

func tensor(address, bytes uint64) store.Event {
	return store.Event{Process: 1, Address: address, Bytes: bytes, Layer: store.Tensor}
}

func TestTensorsArePlacedInTheirBlocks(t *testing.T) {
	otherProcess, otherCard, library := tensor(1100, 50), cached(9000, 500), cached(5000, 700)
	otherProcess.Process, otherCard.Card, library.Flags = 2, 1, 0
	cache := blocks.Map([]store.Event{
		cached(1000, 1000), tensor(1900, 50), tensor(1000, 100),
		cached(2000, 200), tensor(2000, 200),
		cached(3000, 300),
		otherProcess, otherCard, library,
	}, 1, 0)
	if cache.IdleBytes != 850+300 || cache.EmptyBytes != 300 || cache.LargestGap != 800 || cache.Expandable || len(cache.Blocks) != 3 {
		t.Fatalf("the cache is %+v", cache)
	}
	for i, want := range []struct{ address, tensors, idle, gap uint64 }{{1000, 2, 850, 800}, {3000, 0, 300, 300}, {2000, 1, 0, 0}} {
		got := cache.Blocks[i]
		if got.Driver.Address != want.address || uint64(len(got.Tensors)) != want.tensors || got.IdleBytes != want.idle || got.LargestGap != want.gap {
			t.Errorf("block %d is %+v, want %+v", i, got, want)
		}
	}
}

func TestExpandableSegmentsHaveIdleBytesButNoGaps(t *testing.T) {
	piece := cached(7, 2000)
	piece.Kind = store.VMM
	cache := blocks.Map([]store.Event{piece, tensor(1<<40, 500)}, 1, 0)
	if !cache.Expandable || cache.IdleBytes != 1500 || len(cache.Blocks) != 0 {
		t.Errorf("the cache is %+v", cache)
	}
}

func TestADamagedRecordGivesNoNegativeSizes(t *testing.T) {
	cache := blocks.Map([]store.Event{cached(1000, 100), tensor(1000, 300), tensor(1050, 10), cached(^uint64(0)-5, 100)}, 1, 0)
	if cache.IdleBytes != 0 || cache.LargestGap != 0 {
		t.Errorf("the cache is %+v", cache)
	}
}
