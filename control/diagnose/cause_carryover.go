package diagnose

import (
	"fmt"

	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/store"
)

// What each kind of leftover is called, and how to be rid of it. The verbs take its size and its line.
var leftoverWords = [leftovers]struct{ summary, fix string }{
	lastStep: {
		"The last %[3]s's results (%[1]s) are still alive while this one makes its own.",
		"Drop what %[2]s returns at the end of each %[3]s: del it, or move the body of the loop into a function.",
	},
	lastLoad: {
		"What a line made last time (%[1]s) is still alive while it makes the next.",
		"Free or del what %[2]s made before that line runs again.",
	},
	earlierPhase: {
		"%[1]s from an earlier phase of the program is still alive.",
		"If what %[2]s made is no longer needed, del it or move it to the CPU before this phase.",
	},
	earlierModel: {
		"An earlier model, with what it needed (%[1]s), is still alive beside the new one.",
		"Drop the earlier model, its optimizer and its last outputs before the next one is built.",
	},
	secondCopy: {
		"Another copy of the weights (%[1]s) is alive, such as a checkpoint that was loaded onto the card.",
		"If the copy from %[2]s is a checkpoint, load it with map_location=\"cpu\", or del it after load_state_dict.",
	},
	earlierRun: {
		"The model has been run once already, and what that run saved for a backward pass (%[1]s) is still alive.",
		"If the run at %[2]s is no part of this step's loss, put it under torch.no_grad(), or del its result.",
	},
	failedTry: {
		"An attempt that had already run out of memory still holds %[1]s.",
		"Retry after the except block, not inside it: until then the exception keeps the failed attempt's frames, and their tensors.",
	},
}

// findCarryOver: a bounded amount that is probably dead covers the shortfall.
func findCarryOver(f *facts) *finding {
	kind := lastStep
	for other := range leftovers {
		if roles.Total(f.changes.carried[other]) > roles.Total(f.changes.carried[kind]) {
			kind = other
		}
	}
	bytes := f.changes.carriedBytes()
	if !f.matters(bytes, 25) {
		return nil
	}
	blocks := f.changes.carried[kind]
	// The rest of a first step is an estimate, and gets some benefit of the doubt.
	covers := f.explains(bytes) || f.profile.estimated && f.matters(bytes, 5) && f.covers(bytes+f.need/6) && bytes >= less(f.atLeast, f.room.capacity())
	surelyDead := kind == lastStep || kind == lastLoad || kind == failedTry
	seen := &finding{
		decisive:     covers && f.outweighsIdle(bytes) && (bytes >= f.changes.stateBytes() || kind == earlierModel || kind == lastLoad || kind == failedTry),
		confidence:   confidenceIf(surelyDead && f.matters(bytes, 8)),
		bytes:        bytes,
		aside:        fmt.Sprintf("%s is left over from earlier work", size(bytes)),
		sites:        f.sitesOf(blocks),
		evidence:     []string{f.plainRequest()},
		batchMatters: kind != lastLoad,
	}
	words := leftoverWords[kind]
	say := func(format string) string {
		return fmt.Sprintf(format+"%.0[1]s%.0[2]s%.0[3]s", size(roles.Total(blocks)), line(seen.sites, "the step"), f.unit())
	}
	switch {
	case kind == earlierRun:
		// Two runs on inputs of one size may as well be two views in one loss.
		seen.decisive = seen.decisive && !f.changes.runsAlike
		seen.aside = fmt.Sprintf("%s is from an earlier run of the model", size(bytes))
	case kind == lastStep && blocks[0].Layer == store.Driver:
		words.fix = "Free what %[2]s allocated before it allocates again, or reuse it."
	}
	seen.summary = say(words.summary)
	seen.advice = []Advice{{Text: say(words.fix), SavesBytes: saves(bytes)}}
	if kind == lastStep && f.neverTrains() {
		seen.advice = append(f.autogradRemedies(), seen.advice...)
	}
	if !surelyDead {
		seen.evidence = append(seen.evidence, "cudaguard sees no reads or writes, so this could be state that the program still uses.")
	}
	return seen
}
