package launch

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/testdata/puppet"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

var check = puppet.Check

type machine struct {
	*rig.Machine
	t *testing.T
}

func newMachine(t *testing.T) machine {
	t.Parallel()
	return machine{rig.New(t, 2048), t}
}

// exec prepares `cudaguard exec ARGS... puppet`.
func (m machine) exec(args ...string) *exec.Cmd {
	return m.Command(rig.Binary(m.t), append(append([]string{"exec"}, args...), puppet.Program(m.t))...)
}

func (m machine) start(args ...string) *puppet.Puppet { return puppet.Start(m.t, m.exec(args...)) }

func (m machine) cudaguard(args ...string) string {
	m.t.Helper()
	return m.Output(rig.Binary(m.t), args...)
}

// document is as much of `dump --json` as these tests read.
type document struct {
	Run struct {
		ExitCode   *int   `json:"exit_code"`
		Signal     string `json:"signal"`
		LostEvents uint64 `json:"lost_events"`
	}
	Moment    struct{ Kind string }
	Diagnosis struct {
		Cause        string
		Contributing []string
		Sites        []struct{ Line int }
	}
	Devices []struct {
		UUID     string
		Total    uint64  `json:"total_bytes"`
		Driver   uint64  `json:"driver_bytes"`
		Overhead uint64  `json:"overhead_bytes"`
		Others   *uint64 `json:"other_processes_bytes"`
		Quota    uint64  `json:"quota_bytes"`
	}
	Live []struct {
		Layer, Kind, Address string
		Bytes                uint64
	}
}

// dump also has the run verified.
func (m machine) dump(args ...string) (d document) {
	m.t.Helper()
	check(m.t, json.Unmarshal([]byte(m.cudaguard(append([]string{"dump", "--json", "--verify"}, args...)...)), &d))
	return d
}

func (d document) wantDriverBlocks(t *testing.T, want map[uint64]uint64) {
	t.Helper()
	got := map[uint64]uint64{}
	for _, block := range d.Live {
		if address, _ := strconv.ParseUint(block.Address, 0, 64); block.Layer == "driver" && block.Kind != "pinned" {
			got[address] = block.Bytes
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("the dump has %d driver blocks, and they are not the %d that the job held", len(got), len(want))
	}
}

func (m machine) awaitNoClaim() {
	m.t.Helper()
	puppet.Await(m.t, "the run to be finished", func() bool {
		claims, _ := os.ReadDir(m.Store)
		folders, _ := os.ReadDir(m.Segments)
		return len(folders) == 0 && len(claims) > 0 && !strings.Contains(claims[len(claims)-1].Name(), "lock")
	})
}

func awaitLine(t *testing.T, p *puppet.Puppet, words string) {
	t.Helper()
	puppet.Await(t, "a line with "+words, func() bool { return strings.Contains(p.Stderr(), words) })
}
