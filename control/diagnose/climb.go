package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/control/scene"
	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/store"
)

// point is the floor of one step.
type point struct {
	step  uint64
	time  time.Duration
	floor uint64
	work  uint64 // its peak above that
}

func pointOf(row *store.Step, card store.CardID) point {
	return point{row.Number, row.End, row.On(card).Floor, working(row, card)}
}

// climb is a floor that has risen again and again, by more than it ever falls back, and still does.
type climb struct {
	risen     uint64
	perStep   float64
	perSecond float64
	steps     uint64 // for which it has gone on
	lasted    time.Duration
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
	points = withoutLastTooth(points[warmUpSteps:])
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
	if hasLevelled(points, lasting, noise) || followsInputs(points, risen) {
		return climb{}, false
	}
	recent := float64(lasting[last] - lasting[half])
	found := climb{risen: risen, perStep: recent / float64(max(points[last].step-points[half].step, 1))}
	began := slices.IndexFunc(lasting, func(level uint64) bool { return level > lasting[0] }) - 1
	found.steps, found.lasted = points[last].step-points[began].step, points[last].time-points[began].time
	if elapsed := points[last].time - points[half].time; elapsed > 0 {
		found.perSecond = recent / elapsed.Seconds()
	}
	return found, true
}

// hasLevelled reports whether a floor has now been level for much longer than it ever paused on its way
// up, as that of a window or a pool is once it is full.
func hasLevelled(points []point, lasting []uint64, noise uint64) bool {
	last := len(points) - 1
	var pause uint64
	from := 0
	for i := range points {
		if lasting[i] > lasting[from]+noise {
			if from > 0 {
				pause = max(pause, points[i].step-points[from].step)
			}
			from = i
		}
	}
	return pause > 0 && points[last].step-points[from].step > 3*pause
}

// followsInputs reports whether the steps themselves have grown by far more than the floor, which is then
// only the last step's results: so it is with a curriculum, or with images that get larger by plan.
func followsInputs(points []point, risen uint64) bool {
	byWork := func(a, b point) int { return cmp.Compare(a.work, b.work) }
	quarter := len(points) / 4
	early, late := slices.MaxFunc(points[:quarter], byWork), slices.MinFunc(points[len(points)-quarter:], byWork)
	return less(late.work, early.work) > 2*risen
}

// withoutLastTooth drops the climb under way from a floor that has fallen back several times: it will
// probably fall again.
func withoutLastTooth(points []point) []point {
	falls, last := 0, 0
	risen := less(points[len(points)-1].floor, points[0].floor)
	for i := 1; i < len(points); i++ {
		if less(points[i-1].floor, points[i].floor) > risen/16 {
			falls++
			last = i
		}
	}
	if falls < 2 {
		return points
	}
	return points[:last+1]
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
	return fmt.Sprintf("%s; full in about %s, near step %s", sentence, roughly(c.left(room)), text.Count(step+steps))
}

// left is how long so much room will last, or 0 if the steps were too quick to time.
func (c *climb) left(room uint64) time.Duration {
	const tenYears = 10 * 365 * 24 * 3600
	if c.perSecond <= 0 {
		return 0
	}
	return time.Duration(min(float64(room)/c.perSecond, tenYears) * float64(time.Second))
}

// climbingLoop is a process's main loop, on a card where its floor climbs.
type climbingLoop struct {
	climb
	card store.CardID
	rows []store.Step
}

func climbingLoops(run *replay.Run) []climbingLoop {
	var loops []climbingLoop
	for _, process := range run.Run.Processes {
		all := scene.Rows(run, process.ID, run.Summary.Events)
		for _, tally := range run.Summary.Cards {
			rows := mainLoop(all, tally.Card)
			points := make([]point, len(rows))
			for i := range rows {
				points[i] = pointOf(&rows[i], tally.Card)
			}
			if found, climbs := findClimb(points); climbs {
				loops = append(loops, climbingLoop{found, tally.Card, rows})
			}
		}
	}
	return loops
}

// Climb is a process whose floor on a card is climbing.
type Climb struct {
	Process            store.ProcessID
	Card               store.CardID
	PerStep, PerSecond float64       // bytes
	Left               time.Duration // until the card or the quota is full; 0 if that is not known
}

// Climbs returns the floors that are climbing in a run's latest state. It reads steps, and no events.
func Climbs(run *replay.Run, state *replay.State) []Climb {
	var climbs []Climb
	for _, loop := range climbingLoops(run) {
		last := &loop.rows[len(loop.rows)-1]
		sample, _ := run.SamplesAround(loop.card, run.Length())
		room, alive := roomAbove(last, loop.card, state, run.Card(loop.card).TotalBytes, sample)
		if alive && loop.card != store.NoCard {
			climbs = append(climbs, Climb{last.Process, loop.card, loop.perStep, loop.perSecond, loop.left(room)})
		}
	}
	return climbs
}
