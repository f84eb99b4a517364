package diagnose

import (
	"fmt"

	"github.com/cudaguard/cudaguard/control/text"
)

// findNeighbour: other jobs hold what the step needs.
func findNeighbour(f *facts) *finding {
	held := f.room.others
	arrived := f.othersArrived()
	if held == 0 || f.quotaBinds() {
		return nil
	}
	decisive, confidence := f.blame(held, arrived)
	if !decisive && !f.matters(held, 10) {
		return nil
	}
	seen := &finding{
		decisive:     decisive,
		confidence:   confidence,
		bytes:        held,
		summary:      fmt.Sprintf("Other processes hold %s of the card. This job would fit without them.", size(held)),
		aside:        fmt.Sprintf("other processes hold %s of the card", size(held)),
		batchMatters: true,
	}
	who := "the other processes (nvidia-smi on the host lists them)"
	if tenants := f.neighbours(); len(tenants) > 0 {
		who = fmt.Sprintf("pid %d", tenants[0].PID)
		if tenants[0].Name != "" {
			who += fmt.Sprintf(" (%s)", tenants[0].Name)
		}
		evidence := fmt.Sprintf("NVML shows %s with %s", who, size(tenants[0].Bytes))
		if len(tenants) > 1 {
			evidence += ", and " + text.Plural(len(tenants)-1, "other")
			who += " and the " + text.Plural(len(tenants)-1, "other")
		}
		seen.evidence = append(seen.evidence, evidence+".")
	} else {
		seen.evidence = append(seen.evidence, "NVML did not name them: this is what was neither free nor the job's.")
	}
	if f.matters(arrived, 50) {
		seen.evidence = append(seen.evidence, fmt.Sprintf("They took %s of that after this job had begun its steps.", size(arrived)))
	}
	seen.evidence = append(seen.evidence, f.plainRequest())
	seen.advice = []Advice{{
		Text:       fmt.Sprintf("Stop or wait for %s, or share the card out with cudaguard exec --quota.", who),
		SavesBytes: saves(held),
	}}
	return seen
}

// quotaBinds reports whether the quota, and not the card, is what left no room.
func (f *facts) quotaBinds() bool { return f.room.refused && f.request <= f.room.free || f.room.capped }
