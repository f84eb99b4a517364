package replay

import (
	"cmp"
	"slices"
	"time"

	"github.com/cudaguard/cudaguard/store"
)

// maxShares bounds the stacks, and the streams, that a slice names.
const maxShares = 256

// timeline cuts each card's history into slices.
type timeline struct {
	state *State
	emit  func(store.Slice)
	open  [256]*openSlice
}

type openSlice struct {
	store.Slice
	until  time.Duration
	events int
}

// before ends the card's slice if an event at this time belongs to the next.
func (t *timeline) before(id store.CardID, now time.Duration) {
	slice := t.open[id]
	if slice == nil || now < slice.until {
		return
	}
	// Splitting a peak by stack costs time and space, which a slice has to be worth.
	cost := 8 * (len(t.state.cards[id].stacks) - 64)
	if slice.events >= cost || now-slice.Start >= time.Second/4 {
		t.emit(t.split(slice))
		t.open[id] = nil
	}
}

// after follows an event that may have changed the card.
func (t *timeline) after(c *card, e *store.Event) {
	inUse := c.InUse.Live
	slice := t.open[c.Card]
	if slice == nil {
		width := store.SliceWidth(e.Time)
		slice = &openSlice{Slice: store.Slice{Card: c.Card, Start: e.Time, Floor: inUse}, until: e.Time.Truncate(width) + width}
		t.open[c.Card] = slice
	}
	if inUse > slice.Peak || slice.events == 0 {
		slice.Peak, slice.PeakAt, slice.PeakTime = inUse, e.Index, e.Time
		c.epoch++
	}
	slice.events++
	slice.End, slice.Last = e.Time, inUse
	slice.Floor = min(slice.Floor, inUse)
	slice.Driver = max(slice.Driver, c.Layers[store.Driver].Live)
	slice.Usage = max(slice.Usage, c.Usage)
}

// split returns the slice with its peak divided among stacks and among streams.
func (t *timeline) split(open *openSlice) store.Slice {
	slice, c := open.Slice, t.state.cards[open.Card]
	byStack := map[store.StackID]uint64{}
	for _, place := range c.stacks {
		stack := &t.state.stacks[place]
		if bytes := stack.atPeak(c.epoch, stack.LiveBytes); bytes > 0 && !stack.Framework {
			byStack[stack.Stack] += bytes
		}
	}
	for id, bytes := range byStack {
		slice.Stacks = append(slice.Stacks, store.StackShare{Stack: id, Bytes: bytes})
	}
	slice.Stacks = largest(slice.Stacks, func(s store.StackShare) (uint64, uint64) { return uint64(s.Stack), s.Bytes })

	for _, h := range c.holders {
		for i := range h.streams {
			if bytes := h.streams[i].atPeak(c.epoch, h.streams[i].inUse); bytes > 0 {
				slice.Streams = append(slice.Streams, store.StreamShare{Process: h.Process, Stream: h.Streams[i].Stream, Bytes: bytes})
			}
		}
	}
	slice.Streams = largest(slice.Streams, func(s store.StreamShare) (uint64, uint64) {
		return uint64(s.Process)<<32 | uint64(s.Stream), s.Bytes
	})
	return slice
}

// largest keeps the maxShares largest shares, in the order of their names, in which they compress best.
func largest[T any](shares []T, read func(T) (name, bytes uint64)) []T {
	byName := func(a, b T) int {
		nameA, _ := read(a)
		nameB, _ := read(b)
		return cmp.Compare(nameA, nameB)
	}
	if len(shares) > maxShares {
		slices.SortFunc(shares, func(a, b T) int {
			_, bytesA := read(a)
			_, bytesB := read(b)
			return cmp.Or(cmp.Compare(bytesB, bytesA), byName(a, b))
		})
		shares = slices.Clone(shares[:maxShares])
	}
	slices.SortFunc(shares, byName)
	return shares
}

// unfinished returns the open slices as they stand.
func (t *timeline) unfinished() []store.Slice {
	var list []store.Slice
	for _, slice := range t.open {
		if slice != nil {
			list = append(list, t.split(slice))
		}
	}
	return list
}
