package diagnose

import (
	"fmt"

	"github.com/cudaguard/cudaguard/store"
)

// findQuota: cudaguard refused, and the card would not have.
func findQuota(f *facts) *finding {
	if !f.room.refused {
		return nil
	}
	if f.room.free != store.Unknown && f.request > f.room.free+f.room.idle {
		return &finding{aside: fmt.Sprintf("its quota of %s refused first, but the card had no room either", size(f.room.limit))}
	}
	seen := &finding{
		decisive:   true,
		confidence: High,
		summary:    fmt.Sprintf("The job reached its quota of %s", size(f.room.limit)),
		sites:      f.sitesOf(append(f.live, f.wanted)),
	}
	if f.room.free != store.Unknown {
		seen.summary += fmt.Sprintf("; the card itself had %s free", size(f.room.free))
	}
	seen.summary += "."

	// More room only postpones the end of a job that grows.
	needs := f.wholeNeed() + f.room.context + f.room.siblingBytes
	if grows := f.covers(f.growth.bytes) && f.matters(f.growth.bytes, 10); grows || needs > f.room.total-f.room.others {
		return seen
	}
	const unit = 512 << 20
	// The allocator's idle pieces count against a quota too.
	suggested := min((max(needs, f.room.limit)*6/5+unit-1)/unit*unit, f.room.total)
	seen.advice = []Advice{{
		Text:       fmt.Sprintf("Raise the quota. By estimate, --quota %gGiB is enough.", float64(suggested>>27)/8),
		SavesBytes: saves(less(suggested, f.room.limit)),
		AddsRoom:   true,
	}}
	return seen
}
