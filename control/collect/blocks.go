package collect

import (
	"errors"
	"iter"

	"github.com/cudaguard/cudaguard/cgo"
	"github.com/cudaguard/cudaguard/store"
)

// block is a slot of the ledger, holding the Alloc that the run has for it.
type block struct {
	store.Event
	born uint64 // on the process's clock
}

func (b *block) live() bool { return b.Op == store.Alloc }

func (b *block) is(e *cgo.Event) bool {
	return b.live() && b.born == e.Born && b.Address == e.Address && b.Bytes == e.Bytes
}

const slotsPerPage = 256

// liveBlocks mirrors a process's ledger, so that a free finds its block without a search.
type liveBlocks struct {
	pages []*[slotsPerPage]block
	// inherited holds the blocks that an earlier Collector recorded. Their slots were not stored.
	inherited map[likeness][]store.Event
}

type likeness struct {
	address, bytes uint64
	layer          store.Layer
	kind           store.Kind
}

func (l *liveBlocks) at(slot uint32) *block {
	page := int(slot / slotsPerPage)
	if page >= len(l.pages) || l.pages[page] == nil {
		l.addPage(page)
	}
	return &l.pages[page][slot%slotsPerPage]
}

func (l *liveBlocks) addPage(page int) {
	for page >= len(l.pages) {
		l.pages = append(l.pages, nil)
	}
	l.pages[page] = new([slotsPerPage]block)
}

// all yields the live blocks whose slots are known.
func (l *liveBlocks) all() iter.Seq2[uint32, *block] {
	return func(yield func(uint32, *block) bool) {
		for number, page := range l.pages {
			for i := 0; page != nil && i < slotsPerPage; i++ {
				if page[i].live() && !yield(uint32(number*slotsPerPage+i), &page[i]) {
					return
				}
			}
		}
	}
}

func (l *liveBlocks) bequeath(alloc store.Event) {
	if l.inherited == nil {
		l.inherited = map[likeness][]store.Event{}
	}
	key := likeness{alloc.Address, alloc.Bytes, alloc.Layer, alloc.Kind}
	l.inherited[key] = append(l.inherited[key], alloc)
}

// inherit gives an empty slot the inherited block that an event describes, if there is one.
func (c *Collector) inherit(p *process, slot *block, e *cgo.Event) {
	key := likeness{e.Address, e.Bytes, e.Layer, e.Kind}
	alike := p.blocks.inherited[key]
	// A block born after the last Collector stopped only has the same address.
	if len(alike) == 0 || e.Born > p.inheritedUntil || alike[0].Stack != c.stackID(p, e.Stack) {
		return
	}
	*slot = block{alike[0], e.Born}
	if p.blocks.inherited[key] = alike[1:]; len(alike) == 1 {
		delete(p.blocks.inherited, key)
	}
}

// audit compares what was recorded of a dead process with its ledger and its totals. A segment has no
// checksums, but it says everything twice.
func (c *Collector) audit(p *process) {
	if p.faults > 0 || p.header.Missing&cgo.MissingSpace != 0 {
		return
	}
	snapshot, err := p.segment.Snapshot()
	if err == nil && (!c.agrees(p, snapshot.Blocks) || !p.addsUp(snapshot)) {
		err = errors.New("its events, ledger and totals disagree")
	}
	if err != nil {
		c.noteDamage(p, err)
	}
}

func (c *Collector) agrees(p *process, ledger []cgo.Event) bool {
	for i := range ledger {
		e := &ledger[i]
		slot := p.blocks.at(e.Slot)
		if !slot.live() {
			c.inherit(p, slot, e)
		}
		if !slot.is(e) || slot.Layer != e.Layer || slot.Card != c.card(p, e.Card) || slot.Stack != c.stackID(p, e.Stack) {
			return false
		}
	}
	recorded := 0
	for range p.blocks.all() {
		recorded++
	}
	return recorded == len(ledger) && len(p.blocks.inherited) == 0
}

// addsUp allows for the last event, which a process that was killed may not have counted.
func (p *process) addsUp(snapshot cgo.Snapshot) bool {
	var sums [cgo.MaxCards][2]uint64
	for _, e := range snapshot.Blocks {
		if e.Card != cgo.NoCard {
			sums[e.Card][e.Layer] += e.Bytes
		}
	}
	var slack uint64
	if last, _ := p.segment.Events(max(snapshot.Seq, 1), p.room(1)); len(last) == 1 {
		slack = last[0].Bytes
	}
	for i, card := range p.header.Cards {
		for layer, tally := range card.Layers {
			if off := tally.LiveBytes - sums[i][layer]; off != 0 && off != slack && off != -slack {
				return false
			}
		}
	}
	return true
}
