package roles_test

import (
	"maps"
	"testing"

	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/synth"
)

const MiB = synth.MiB

// wantRoles checks the MiB of each role just before an event.
func wantRoles(t *testing.T, j *synth.Job, index uint64, want map[roles.Role]uint64) {
	t.Helper()
	run := j.Done(t)
	state, err := run.At(index)
	if err != nil {
		t.Fatal(err)
	}
	inferred, err := roles.Infer(run, state)
	if err != nil {
		t.Fatal(err)
	}
	got := map[roles.Role]uint64{}
	for _, block := range state.Blocks() {
		got[inferred.Of(&block)] += block.Bytes / MiB
	}
	delete(got, roles.Cache)
	if !maps.Equal(got, want) {
		t.Errorf("the roles are %v, want %v", got, want)
	}
}

func TestEveryRoleInATrainingStep(t *testing.T) {
	j := synth.NewJob()
	j.Tensor(j.At(1), 70*MiB, 0)
	j.Malloc(2, 33*MiB)
	j.Add(store.Event{Op: store.Alloc, Card: store.NoCard, Kind: store.Pinned, Bytes: 5 * MiB, Stack: j.At(3)})
	m := j.Model(4, 10*MiB)
	for range 6 {
		m.Step(100 * MiB)
		j.Tensor(j.At(20), 3*MiB, 0)
	}
	m.Backward(m.Forward(synth.InputLine, 100*MiB, store.Grad))
	saved := m.Forward(synth.InputLine, 100*MiB, store.Grad)
	scratch := j.Tensor(j.At(21), 50*MiB, store.Grad)
	moment := j.Count
	j.Drop(scratch)
	m.Backward(saved)
	m.Update()
	wantRoles(t, j, moment, map[roles.Role]uint64{
		roles.Setup: 70, roles.Library: 33, roles.Host: 5, roles.Weights: 40, roles.Gradients: 40, roles.OptimizerState: 80,
		roles.Kept: 18, roles.Activations: 500, roles.Temporaries: 50,
	})
}

func TestFrozenLayersAreWeightsWithoutGradients(t *testing.T) {
	m := synth.NewJob().Model(4, 10*MiB)
	m.Frozen = 3
	m.Train(3, 100*MiB)
	m.Backward(m.Forward(synth.InputLine, 100*MiB, store.Grad))
	moment := m.Count
	m.Update()
	wantRoles(t, m.Job, moment, map[roles.Role]uint64{roles.Weights: 40, roles.Gradients: 10, roles.OptimizerState: 20})
}

func TestAModelIsKnownByItsSizesWithoutStacks(t *testing.T) {
	m := synth.NewJob().Model(4, 10*MiB)
	m.Train(5, 100*MiB)
	m.Backward(m.Forward(synth.InputLine, 100*MiB, store.Grad))
	moment := m.Count
	m.Update()
	for i := range m.Events {
		m.Events[i].Stack = store.NoStack
	}
	wantRoles(t, m.Job, moment, map[roles.Role]uint64{roles.Weights: 40, roles.Gradients: 40, roles.OptimizerState: 80})
}

func TestTheDriverLayerAloneHasRolesInTime(t *testing.T) {
	j := synth.NewJob()
	j.Malloc(1, 200*MiB)
	for range 10 {
		j.Drop(j.Malloc(2, 30*MiB))
		j.Malloc(3, MiB)
	}
	j.Malloc(2, 30*MiB)
	wantRoles(t, j, j.Count, map[roles.Role]uint64{roles.Setup: 200, roles.Kept: 10, roles.Temporaries: 30})
}

func TestMatchPairsEachSizeOnceWithinTheAllocatorsSlack(t *testing.T) {
	blocks := []*store.Event{{Bytes: 512}, {Bytes: 512}, {Bytes: 1024}, {Bytes: 10*MiB + MiB/2}, {Bytes: 22 * MiB}}
	matched := roles.Match(blocks, []uint64{512, 1536, 10 * MiB, 20 * MiB})
	if len(matched) != 2 || matched[0] != blocks[0] || matched[1] != blocks[3] {
		t.Errorf("the sizes that match are %v", roles.Sizes(matched))
	}
}
