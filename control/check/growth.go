package check

import (
	"fmt"
	"iter"

	"github.com/cudaguard/cudaguard/control/dump"
	"github.com/cudaguard/cudaguard/control/quota"
	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/store"
)

const (
	// The first steps make the optimizer's state, gradients and workspaces, and the last may be cut short.
	warmUpSteps = 2
	fewestSteps = warmUpSteps + 3
)

// rise follows the floor of one process on one card from its lowest step on.
type rise struct {
	card         store.CardID
	lowest, last store.Step
	highest      uint64
	fall         uint64 // the furthest that it has come down again
	steps        int
}

func (r *rise) floor(row *store.Step) uint64 { return row.On(r.card).Floor }

func (r *rise) add(row *store.Step) {
	floor := r.floor(row)
	if r.steps == 0 || floor < r.floor(&r.lowest) {
		r.lowest, r.highest, r.fall = *row, floor, r.fallTo(floor)
	}
	r.highest, r.fall = max(r.highest, floor), r.fallTo(floor)
	r.last = *row
	r.steps++
}

func (r *rise) fallTo(floor uint64) uint64 { return max(r.fall, r.highest-min(r.highest, floor)) }

// bytes leaves out as much as the floor has ever fallen back, so that inputs of varying size, and a list
// that is emptied each epoch, count for nothing.
func (r *rise) bytes() uint64 {
	risen := r.floor(&r.last) - r.floor(&r.lowest)
	return risen - min(risen, r.fall)
}

// checkGrowth judges the process and card whose floor rose most.
func checkGrowth(run *replay.Run, allowed quota.Size) Check {
	c := Check{Name: "growth", Verdict: Unknown}
	var worst *rise
	excess := func(r *rise) float64 { return float64(r.bytes()) - float64(allowed.Bytes(r.floor(&r.lowest))) }
	for _, process := range run.Run.Processes {
		for _, r := range risesOf(run, process.ID) {
			if r != nil && r.steps > 1 && (worst == nil || excess(r) > excess(worst)) {
				worst = r
			}
		}
	}
	if worst == nil {
		c.Reason = fmt.Sprintf("Growth needs a loop of at least %d steps, and none was found. Run more steps, or compare with --baseline.", fewestSteps)
		return c
	}
	where := "on " + dump.CardName(run, worst.card)
	if worst.card == store.NoCard {
		where = "of pinned and managed memory"
	}
	if len(run.Run.Processes) > 1 {
		where += fmt.Sprintf(" in process %d", worst.last.Process)
	}
	c.Reason = fmt.Sprintf("The floor %s rose by %s from step %s to step %s, %s", where, text.Size(worst.bytes()),
		text.Count(worst.lowest.Number), text.Count(worst.last.Number), c.judge(run, worst.card, int64(worst.bytes()), allowed.Bytes(worst.floor(&worst.lowest))))
	if c.Verdict == Fail {
		c.blame("From the start of one of those steps to that of the other", sideAt(run, worst.lowest.First), sideAt(run, worst.last.First))
	}
	return c
}

func risesOf(run *replay.Run, process store.ProcessID) (byCard [256]*rise) {
	var previous *store.Step
	seen := 0
	for row := range mainLoop(run.Steps(process)) {
		if seen++; seen > warmUpSteps+1 {
			for _, on := range previous.Cards {
				if byCard[on.Card] == nil {
					byCard[on.Card] = &rise{card: on.Card}
				}
				byCard[on.Card].add(previous)
			}
		}
		previous = row
	}
	return byCard
}

// mainLoop gives the steps that train or were marked or, if there are none, those of the longest loop.
func mainLoop(rows *store.StepRows) iter.Seq[*store.Step] {
	var kind store.StepKind
	var loop uint32
	turns := map[uint32]int{}
	for place := range rows.Len() {
		row := rows.At(place)
		if kind = max(kind, row.Kind); row.Kind == store.Iteration {
			if turns[row.Loop]++; turns[row.Loop] > turns[loop] {
				loop = row.Loop
			}
		}
	}
	return func(yield func(*store.Step) bool) {
		for place := range rows.Len() {
			row := rows.At(place)
			if kind.Numbered() && row.Kind == kind && (kind != store.Iteration || row.Loop == loop) && !yield(row) {
				return
			}
		}
	}
}
