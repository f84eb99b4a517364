package collect

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cudaguard/cudaguard/cgo"
	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/puppet"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

var check = puppet.Check

// job is a machine on which the test itself is the controller.
type job struct {
	*rig.Machine
	t *testing.T
}

const testRun = "0000test"

func newJob(t *testing.T) *job {
	t.Parallel()
	library, err := cgo.Library()
	check(t, err)
	m := rig.New(t, 2048)
	m.Setenv("LD_PRELOAD", library)
	m.Setenv("CUDAGUARD_JOB", "test")
	m.Setenv("CUDAGUARD_RING_SIZE", "1MiB") // 16,384 events
	return &job{m, t}
}

func (j *job) start() *puppet.Puppet {
	return puppet.Start(j.t, j.Command(puppet.Program(j.t)))
}

// collector begins the job's run, or carries it on.
func (j *job) collector() *Collector {
	j.t.Helper()
	claim := readClaim(j.Store, testRun)
	if claim == nil {
		var err error
		claim, err = Stake(j.Store, Claim{
			Run: store.Run{ID: testRun, Started: time.Now(), Segments: j.Segments}, JobFile: cgo.JobFileName("test", os.Geteuid()),
		})
		check(j.t, err)
	} else {
		// A child that another test is starting holds a copy of the lock until it calls exec.
		puppet.Await(j.t, "the claim", claim.Take)
	}
	c, err := New(claim, Options{})
	check(j.t, err)
	return c
}

// crash leaves what a killed controller would: its last commit, and a claim that nobody holds.
func crash(t *testing.T, c *Collector) {
	if c.recorder != nil {
		check(t, c.recorder.Abandon())
	}
	c.closeFiles()
	c.claim.Release()
}

func (j *job) finish(c *Collector) *replay.Run {
	j.t.Helper()
	path, err := c.Finish(nil)
	check(j.t, err)
	return open(j.t, j.Store, path).Run
}

func open(t *testing.T, storeDir, arg string) *Opened {
	t.Helper()
	opened, err := Open(storeDir, arg)
	check(t, err)
	t.Cleanup(opened.Close)
	check(t, opened.Verify())
	return opened
}

func stateAt(t *testing.T, run *replay.Run, name string) *replay.State {
	t.Helper()
	moment, err := run.Moment(name)
	check(t, err)
	state, err := run.State(moment)
	check(t, err)
	return state
}

func wantLive(t *testing.T, state *replay.State, process store.ProcessID, want map[uint64]uint64) {
	t.Helper()
	got := map[uint64]uint64{}
	for block := range state.Live() {
		if block.Process == process {
			got[block.Address] = block.Bytes
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("process %d has %d blocks in the record, and they are not the %d that it held", process, len(got), len(want))
	}
}

func wantAllocations(t *testing.T, state *replay.State, want int) {
	t.Helper()
	var byStream, byStack uint64
	for _, holder := range state.Holders() {
		for _, stream := range holder.Streams {
			byStream += stream.Layers[store.Driver].Allocations
		}
	}
	for _, stack := range state.Stacks() {
		byStack += stack.Allocations
	}
	if byCard := state.Card(0).Layers[store.Driver].Allocations; byCard != uint64(want) || byStream != byCard || byStack != byCard {
		t.Errorf("the allocations are %d by card, %d by stream and %d by stack; want %d", byCard, byStream, byStack, want)
	}
}

func events(t *testing.T, run *replay.Run) (all []store.Event) {
	t.Helper()
	for batch, err := range run.Events(0, run.Summary.Events) {
		check(t, err)
		all = append(all, batch...)
	}
	return all
}

func hasNote(run *replay.Run, words string) bool {
	return slices.ContainsFunc(run.Notes(), func(note string) bool { return strings.Contains(note, words) })
}

func names(dir string) (names []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}
