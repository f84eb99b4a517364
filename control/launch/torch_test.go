//go:build torch

package launch

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/testdata/rig"
)

// Every scenario is played under CUDAGUARD_SOAK, and otherwise one with two cards and one with a neighbour.
func TestSoakTheDumpIsWhatPyTorchAndNVMLSayAtTheFailure(t *testing.T) {
	for _, scenario := range rig.Scenarios(t, ".") {
		chosen := os.Getenv("CUDAGUARD_SOAK") != "" || scenario.Name == "face_ssd" || len(scenario.Beside) > 0
		if !chosen || !scenario.NeedsPython() || scenario.Healthy() || slices.Contains(scenario.Cause, "host") {
			continue
		}
		t.Run(scenario.Name, func(t *testing.T) {
			m := newMachine(t)
			m.Setenv("PYTHONPATH", filepath.Join(rig.Root(), "control/launch/testdata/witness"))
			d := playToFailure(m, scenario)
			text, err := os.ReadFile(filepath.Join(m.Dir, "witness.json"))
			if err != nil && slices.Contains(scenario.Cause, "placement") {
				return // it is a rank that fails, and its launcher that raises
			}
			var witness struct {
				Reserved, NVML []uint64
				Segments       map[uint64]uint64
			}
			check(t, err)
			check(t, json.Unmarshal(text, &witness))
			ownAllocator := scenario.Env["PYTORCH_CUDA_ALLOC_CONF"] == "" && !slices.Contains(scenario.Cause, "rival")
			for _, card := range d.Devices {
				i := slices.IndexFunc(m.Cards(), func(c rig.Card) bool { return strings.EqualFold(c.UUID, card.UUID) })
				if card.Driver+card.Overhead != witness.NVML[i] || (ownAllocator && card.Driver != witness.Reserved[i]) {
					t.Errorf("the dump has %+v; NVML gives %d, and PyTorch has reserved %d", card, witness.NVML[i], witness.Reserved[i])
				}
			}
			if ownAllocator {
				d.wantDriverBlocks(t, witness.Segments)
			}
		})
	}
}
