package page

import (
	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/store"
)

const (
	mostSteps       = 3000 // from all of the run, and as many again from the window that is replayed
	mostEvaluations = 500
	closeUpSteps    = 3
)

// roundStride is the power of ten that leaves at most mostSteps of so many, so that the axis has round numbers.
func roundStride(steps int) uint64 {
	stride := 1
	for steps/stride > mostSteps {
		stride *= 10
	}
	return uint64(stride)
}

// listSteps lists some steps from all of the run, more from the window, and the stretches of evaluation.
func (b *builder) listSteps(rows *store.StepRows, detail window) {
	wide, near := roundStride(rows.Len()), roundStride(rows.Before(detail.to)-rows.Before(detail.from))
	chief, evaluating := rows.Before(b.Chief), false
	for place := range rows.Len() {
		row := rows.At(place)
		start, end := position{row.First, row.Start.Milliseconds()}, position{row.Last, row.End.Milliseconds()}
		switch {
		case row.Kind == store.Evaluation && evaluating:
			b.Evaluations[len(b.Evaluations)-1][1] = end
			continue
		case row.Kind == store.Evaluation && len(b.Evaluations) < mostEvaluations:
			b.Evaluations, evaluating = append(b.Evaluations, [2]position{start, end}), true
			continue
		}
		evaluating = false
		wanted := row.Number%wide == 0 || len(b.Steps) == 0 || place == rows.Len()-1 ||
			row.Number%near == 0 && detail.holds(row.First) || chief-closeUpSteps <= place && place <= chief+1
		// A program that numbers its own steps may give only round numbers.
		if wanted && row.Kind == b.run.Summary.StepKind && row.Kind.Numbered() && len(b.Steps) < 3*mostSteps {
			b.Steps = append(b.Steps, step{start, row.Number})
		}
	}
}

// chooseCloseUp picks the last few steps up to the chief moment, where they are a small part of the run.
func (b *builder) chooseCloseUp(rows *store.StepRows, detail window) {
	current := rows.Before(b.Chief)
	if current < closeUpSteps || !detail.holds(b.Chief) {
		return
	}
	from := rows.At(current - closeUpSteps + 1).First
	if begun := b.Chief - rows.At(current).First; begun*6 < b.Chief-from {
		from = rows.At(current - 1).First // a step that has only just begun would be a sliver
	}
	from = max(from, detail.from)
	near := &closeUp{Title: "Just before the failure", From: from, To: b.Chief}
	if chief := b.Moments[0]; chief.Request == nil {
		near.Title, near.To = "The latest steps", min(max(rows.At(current).Last+1, b.Chief), detail.to)
		if chief.At == replay.AtPeak {
			near.Title = "Around the peak"
		} else if chief.At != replay.AtNow {
			near.Title = "Around " + chief.Name
		}
	}
	if near.From < near.To && (near.To-near.From)*10 < b.run.Summary.Events {
		b.CloseUp = near
	}
}
