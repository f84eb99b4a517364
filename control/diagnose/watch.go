package diagnose

import (
	"fmt"
	"time"

	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/store"
)

// Watch follows the steps of a running job, and says once for each card when its floor is climbing.
type Watch struct {
	series map[watched]*series
	warned map[store.CardID]bool
}

type watched struct {
	process store.ProcessID
	card    store.CardID
}

// series is the floors of a loop's steps. It keeps every stride-th, so that it stays short.
type series struct {
	loop         uint32
	points       []point
	stride, seen uint64
}

const mostPoints = 128

// NewWatch returns a Watch that has seen no step.
func NewWatch() *Watch {
	return &Watch{series: map[watched]*series{}, warned: map[store.CardID]bool{}}
}

// Step takes a finished step, and returns a warning or "". The state is the job's as it is now, and
// sample gives NVML's latest view of a card, or nil.
func (w *Watch) Step(row store.Step, state *replay.State, cards []store.Card, sample func(store.CardID) *store.Sample) string {
	if !row.Kind.Numbered() {
		return ""
	}
	for _, on := range row.Cards {
		if w.warned[on.Card] || int(on.Card) >= len(cards) {
			continue
		}
		s := w.series[watched{row.Process, on.Card}]
		if s == nil || s.loop != row.Loop {
			s = &series{loop: row.Loop, stride: 1}
			w.series[watched{row.Process, on.Card}] = s
		}
		if !s.add(pointOf(&row, on.Card)) {
			continue
		}
		total := cards[on.Card].TotalBytes
		found, climbs := findClimb(s.points)
		if !climbs || found.risen < min(total, state.Quota(on.Card))/50 {
			continue
		}
		room, alive := roomAbove(&row, on.Card, state, total, sample(on.Card))
		if !alive || !found.isAlarming(room) {
			continue
		}
		w.warned[on.Card] = true
		return fmt.Sprintf("the floor on %s is climbing: it %s, unless this is a buffer that stops when it is full. See what grows: cudaguard dump",
			cardName(cards, on.Card), found.describe(room, row.Number))
	}
	return ""
}

// isAlarming weighs an early warning against a false one. A pool, a window or a cache climbs just as a leak
// does until it is full, so a climb must have gone on for long, or have taken much of the room that it had.
func (c *climb) isAlarming(room uint64) bool {
	const (
		setUp     = 2 * time.Second
		manySteps = 200
		long      = 10 * time.Minute
	)
	return c.risen >= 2*room || c.lasted >= setUp && (2*c.risen >= room || c.steps >= manySteps) || c.lasted >= long
}

// roomAbove is how much higher a step's peak could have been. Rows come late, so it also reports whether
// the process still holds what it did then.
func roomAbove(row *store.Step, card store.CardID, state *replay.State, total uint64, sample *store.Sample) (room uint64, alive bool) {
	holder := state.Holder(row.Process, card)
	if holder == nil || holder.Exited {
		return 0, false
	}
	on := row.On(card)
	room = less(headroom(state, card, total, sample)+holder.Layers[store.Driver].Live+holder.IdlePoolBytes(), on.Peak)
	return room, holder.InUse() >= on.Floor/2
}

// headroom is what the job could still take from the driver.
func headroom(state *replay.State, card store.CardID, total uint64, sample *store.Sample) uint64 {
	used := state.Card(card).Usage
	free := less(min(total, state.Quota(card)), used)
	if sample == nil {
		return free
	}
	var others uint64
	for _, tenant := range sample.Tenants {
		if tenant.Process == 0 && tenant.Bytes != store.Unknown {
			others += tenant.Bytes
		}
	}
	// Where NVML's pids are not the job's, its own processes look like others.
	return max(min(free, less(total, used+others)), min(free, sample.FreeBytes))
}

// add reports whether it kept the point.
func (s *series) add(p point) bool {
	s.seen++
	if (s.seen-1)%s.stride != 0 {
		return false
	}
	if len(s.points) == mostPoints {
		for i := range mostPoints / 2 {
			s.points[i] = s.points[2*i]
		}
		s.points = s.points[:mostPoints/2]
		s.stride *= 2
	}
	s.points = append(s.points, p)
	return true
}
