package diagnose

import (
	"fmt"

	"github.com/cudaguard/cudaguard/control/steps"
	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/store"
)

// findTooLarge: the one request exceeds the card, and it is no outlier of a site with a history.
func findTooLarge(f *facts) *finding {
	grown, _ := f.overheadGrowth()
	whole := less(f.room.limit+grown, f.room.context)
	if f.room.capped {
		whole = f.room.alone()
	}
	if f.request <= whole || f.failure.Flags&store.Context != 0 || f.outlier.isSpike && f.request < absurd {
		return nil
	}
	seen := &finding{
		decisive:   true,
		confidence: confidenceIf(len(f.habit(f.wanted).earlier) == 0),
		bytes:      f.request,
		summary:    fmt.Sprintf("One request, for %s, is more than all of the %s that the job may use.", size(f.failure.Bytes), size(f.room.limit)),
		aside:      "the request alone is larger than the card",
		sites:      f.notedSites([]*store.Event{f.wanted}, func(*siteGroup) string { return "asked for " + size(f.failure.Bytes) }),
		wontHelp:   []string{"freeing anything else"},
	}
	if f.habit(f.wanted).tally.Allocations == 0 && !f.Is(f.wanted, steps.Blind) {
		seen.evidence = []string{"Nothing had been allocated there before."}
	}
	where := line(seen.sites, "the request")
	// A piece needs room for its neighbours and its results too.
	pieces := 2*f.request/max(f.room.spare+f.room.idle, 1) + 1
	fix := fmt.Sprintf("Check the shapes at %s for an accidental broadcast. If the size is meant, do the work in at least %s pieces.",
		where, text.Count(pieces))
	switch {
	case f.request >= 1000*f.room.total:
		fix = fmt.Sprintf("No data is that large. Check the size at %s for a negative number, an overflow or a value never set.", where)
	case f.Is(f.wanted, steps.Building):
		fix = fmt.Sprintf("Check the dimensions of the layer at %s. If they are meant, shard it or keep it on the CPU.", where)
	case f.failure.Layer == store.Driver:
		fix = fmt.Sprintf("Check how the size at %s is computed. If it is meant, do the work in at least %s pieces.", where, text.Count(pieces))
	}
	seen.advice = []Advice{{Text: fix, SavesBytes: saves(f.request - f.request/pieces)}}
	if f.request >= 1000*f.room.total {
		seen.advice[0].SavesBytes = nil
	}
	return seen
}
