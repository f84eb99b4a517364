package launch

import (
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/control/collect"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

// playToFailure returns the dump of a scenario that runs out of memory. What it says that the job held
// must be, to the byte, what the card itself counted when the request failed.
func playToFailure(m machine, scenario rig.Scenario) document {
	m.t.Helper()
	if result := m.Play(scenario, rig.Binary(m.t), "exec"); result.Code == 0 || !strings.Contains(result.Stderr, "cudaguard dump ") {
		m.t.Fatalf("the job ended with %d, and exec said:\n%s", result.Code, result.Stderr)
	}
	d := m.dump()
	run, err := collect.Open(m.Store, "")
	check(m.t, err)
	defer run.Close()
	failure := run.Final().Event
	for _, card := range d.Devices {
		if card.UUID != run.Card(failure.Card).UUID {
			continue
		}
		if card.Others == nil || card.Driver+card.Overhead+*card.Others+failure.CardFree() != card.Total {
			m.t.Errorf("%+v, with %d bytes free, does not add up to the card", card, failure.CardFree())
		}
		return d
	}
	m.t.Fatalf("the dump lacks the card that was full: %+v", d.Devices)
	return d
}

func TestTheDumpOfACProgramAddsUpToTheCard(t *testing.T) {
	if d := playToFailure(newMachine(t), rig.FindScenario(t, "video_filter")); len(d.Live) < 200 {
		t.Errorf("only %d blocks are alive at the failure", len(d.Live))
	}
}

func TestTheDemoIsDiagnosed(t *testing.T) {
	m := newMachine(t)
	result := m.Run(rig.Binary(t), "exec", rig.Compile(t, rig.Root()+"/testdata/demo/pipeline.c"))
	if d := m.dump(); d.Diagnosis.Cause != "growth" || !strings.Contains(result.Stderr, "&histogram") {
		t.Errorf("the cause is %s, and exec said:\n%s", d.Diagnosis.Cause, result.Stderr)
	}
}
