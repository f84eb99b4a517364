package serve

import (
	"slices"
	"time"
)

// growthWindow is how many seconds of the past a rate is taken over, at most.
const growthWindow = 900

// growth finds how fast the floor of a job's memory moves. Steps rise and fall far more than a leak adds,
// so it compares the least in use during each third of the window.
type growth struct {
	floors []uint64 // the least seen in each second, oldest first
	second time.Time
}

func (g *growth) add(now time.Time, inUse uint64) {
	if len(g.floors) == 0 || now.Sub(g.second) > growthWindow*time.Second {
		g.floors, g.second = []uint64{inUse}, now
	}
	for ; now.Sub(g.second) >= time.Second; g.second = g.second.Add(time.Second) {
		g.floors = append(g.floors[max(len(g.floors)+1-growthWindow, 0):], inUse)
	}
	last := &g.floors[len(g.floors)-1]
	*last = min(*last, inUse)
}

// rate is in bytes a second. It is the lesser of the two changes, so that a single jump, such as loading
// a model, counts for nothing.
func (g *growth) rate() float64 {
	third := len(g.floors) / 3
	if third == 0 {
		return 0
	}
	var floors []float64
	for part := range slices.Chunk(g.floors[len(g.floors)-3*third:], third) {
		floors = append(floors, float64(slices.Min(part)))
	}
	early, late := floors[1]-floors[0], floors[2]-floors[1]
	return (max(min(early, late), 0) + min(max(early, late), 0)) / float64(third)
}
