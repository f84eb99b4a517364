package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/store"
)

// point is the floor of one step.
type point struct {
	step  uint64
	time  time.Duration
	floor uint64
}

// climb is a floor that has risen again and again, by more than it ever falls back, and still does.
type climb struct {
	risen     uint64
	perStep   float64
	perSecond float64
}

const (
	// The first steps make the optimizer's state, gradients and workspaces.
	warmUpSteps = 2
	fewestRises = 5
	leastClimb  = 8 << 20
)

// findClimb reads the level that the floor never again goes below, which varying inputs, gradient
// accumulation and lists that are emptied each epoch all leave flat.
func findClimb(points []point) (climb, bool) {
	if len(points) <= warmUpSteps+fewestRises {
		return climb{}, false
	}
	points = points[warmUpSteps:]
	last := len(points) - 1
	lasting := make([]uint64, len(points))
	lasting[last] = points[last].floor
	var noise, steepest uint64
	rises := 0
	for i := last - 1; i >= 0; i-- {
		lasting[i] = min(points[i].floor, lasting[i+1])
		noise = max(noise, points[i].floor-lasting[i])
		if rise := lasting[i+1] - lasting[i]; rise > 0 {
			rises++
			steepest = max(steepest, rise)
		}
	}
	// The last few have had no time to fall back.
	risen := less(lasting[last]-lasting[0], noise)
	steady := less(risen, steepest)
	span := points[last].step - points[0].step
	at := func(share uint64) int {
		return slices.IndexFunc(points, func(p point) bool { return p.step-points[0].step >= span*share/4 })
	}
	half, late := at(2), at(3)
	stillRising := lasting[last]-lasting[late] >= steady/16 && lasting[late]-lasting[half] > 0
	if rises < fewestRises || steady < max(leastClimb, noise) || !stillRising || span == 0 {
		return climb{}, false
	}
	recent := float64(lasting[last] - lasting[half])
	found := climb{risen: risen, perStep: recent / float64(max(points[last].step-points[half].step, 1))}
	if elapsed := points[last].time - points[half].time; elapsed > 0 {
		found.perSecond = recent / elapsed.Seconds()
	}
	return found, true
}

// describe says how fast it climbs, and when so much room will be gone.
func (c *climb) describe(room, step uint64) string {
	sentence := fmt.Sprintf("grows by %s a step", size(uint64(c.perStep)))
	if room == store.Unknown || c.perStep <= 0 {
		return sentence
	}
	steps := uint64(min(float64(room)/c.perStep, absurd))
	if c.perSecond <= 0 {
		return fmt.Sprintf("%s; full near step %s", sentence, text.Count(step+steps))
	}
	const tenYears = 10 * 365 * 24 * 3600
	left := time.Duration(min(float64(room)/c.perSecond, tenYears) * float64(time.Second))
	return fmt.Sprintf("%s; full in about %s, near step %s", sentence, roughly(left), text.Count(step+steps))
}
