package diagnose

import (
	"fmt"

	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/store"
)

// findHost: the request was not for a card's memory at all.
func findHost(f *facts) *finding {
	if f.card != store.NoCard {
		return nil
	}
	kind := "pinned host memory"
	if f.failure.Kind == store.Managed {
		kind = "managed memory"
	}
	held := roles.Total(f.live)
	seen := &finding{
		decisive:   true,
		confidence: High,
		summary:    fmt.Sprintf("A request for %s failed. That is the machine's memory, not the card's.", kind),
		sites:      f.sitesOf(append(f.live, f.wanted)),
		evidence:   []string{fmt.Sprintf("The process held %s of it, and asked for %s.", size(held), f.failedRequest())},
		wontHelp:   []string{"a larger card", "empty_cache()"},
	}
	if f.growth.bytes > held/2 {
		seen.sites = f.growthSites(&f.growth)
		seen.trend = f.trend(floorOf)
		seen.advice = []Advice{{
			Text:       fmt.Sprintf("Each step keeps more of it. Free or reuse what %s allocates.", line(seen.sites, "each step")),
			SavesBytes: saves(f.growth.bytes),
		}}
		return seen
	}
	seen.advice = []Advice{{Text: "Stage the data through a smaller buffer (for a DataLoader: fewer workers, or pin_memory=False), " +
		"or give the job more host memory and a higher `ulimit -l`."}}
	return seen
}
