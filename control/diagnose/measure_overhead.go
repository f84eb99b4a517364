package diagnose

import "github.com/cudaguard/cudaguard/store"

// usualContext is about what a context takes on current drivers, for when none was measured.
const usualContext = 400 << 20

// contextLevels returns what the process held on the card beyond its blocks, at each recent change.
func (h *holding) contextLevels() []*store.Event {
	var levels []*store.Event
	for i := range h.process.Before {
		e := &h.process.Before[i]
		if e.Op != store.Overhead || e.Card != h.card || e.ContextBytes() == store.Unknown || e.ContextBytes() == 0 {
			continue
		}
		if len(levels) == 0 || levels[len(levels)-1].ContextBytes() != e.ContextBytes() {
			levels = append(levels, e)
		}
	}
	return levels
}

// contextSize estimates what one more context would take, from the first that the job made.
func (f *facts) contextSize() uint64 {
	bytes := uint64(usualContext)
	if levels := f.contextLevels(); len(levels) > 0 {
		bytes = levels[0].ContextBytes()
	} else if len(f.room.siblings) > 0 && f.room.siblings[0].ContextBytes != store.Unknown {
		bytes = f.room.siblings[0].ContextBytes
	}
	return max(bytes, f.room.spare+1)
}

// overheadGrowth returns how far that memory has risen, and in how many instalments. The first level is
// the context itself, and kernels are loaded in the first steps, so it takes several later rises to count.
func (f *facts) overheadGrowth() (bytes uint64, rises int) {
	const several = 4
	levels := f.contextLevels()
	for i := 1; i < len(levels); i++ {
		if levels[i].ContextBytes() > levels[i-1].ContextBytes() {
			rises++
		}
	}
	if rises < several {
		return 0, 0
	}
	return less(levels[len(levels)-1].ContextBytes(), levels[1].ContextBytes()), rises
}
