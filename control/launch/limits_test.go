package launch

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/control/collect"
	"github.com/cudaguard/cudaguard/testdata/puppet"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

func TestEveryCrossingIsStoredWithItsLiveSet(t *testing.T) {
	m := newMachine(t)
	p := m.start("--quota", "500MiB", "--burst", "1GiB", "--grace", "1h")
	var want []map[uint64]uint64
	for range 3 {
		p.Do("keep 10", "keep 300")
		want = append(want, p.Live())
		p.Do("drop 1")
	}
	p.Wait()
	for i, live := range want {
		m.dump("--at", fmt.Sprint("crossing:", i+1)).wantDriverBlocks(t, live)
	}
}

func TestABurstEndsWithItsGraceAndTheClockThenResets(t *testing.T) {
	p := newMachine(t).start("--quota", "500MiB", "--burst", "1GiB", "--grace", "50ms")
	for round := range 2 {
		if p.Do("keep 300") != "ok" {
			t.Fatalf("burst %d was refused", round+1)
		}
		puppet.Await(t, "the end of the grace", func() bool {
			refused := p.Do("keep 1") == "failed"
			p.Do("drop 1") // that block, or once it is refused the burst's
			return refused
		})
	}
}

func TestEachCardHasItsOwnQuota(t *testing.T) {
	t.Parallel()
	m := machine{rig.New(t, 2048, 4096), t}
	m.Setenv("CUDA_VISIBLE_DEVICES", "1,0") // a quota names cards as nvidia-smi does
	p := m.start("--quota", "25%,0=1500MiB")
	if got := []string{p.Do("size"), p.Do("keep 1000"), p.Do("card 1", "size"), p.Do("keep 1000")}; fmt.Sprint(got) != "[1024 failed 1500 ok]" {
		t.Errorf("the sizes and requests were %v", got)
	}
}

func TestQuotaDoesNotTakeARunsIDForASize(t *testing.T) {
	m := newMachine(t)
	p := m.start()
	claim := collect.Claims(m.Store)[0]
	claim.Run.ID = "1234abcd"
	other, err := collect.Stake(filepath.Join(m.Dir, "store"), *claim)
	check(t, err)
	defer other.Release()
	result := m.Run(rig.Binary(t), "quota", "1234", "--store", "store")
	if result.Code != 2 || !strings.Contains(result.Stderr, "needs a run and a size") || p.Do("keep 1") != "ok" {
		t.Errorf("quota gives %+v", result)
	}
}

func TestLimitsChangeInAFolderThatHasNoController(t *testing.T) {
	m := newMachine(t)
	m.Setenv("LD_PRELOAD", strings.TrimSpace(m.cudaguard("shim")))
	p := puppet.Start(t, m.Command(puppet.Program(t)))
	p.Do("keep 200")
	m.cudaguard("quota", m.Segments, "400MiB")
	if p.Do("keep 1") != "failed" || len(p.Live()) != 1 {
		t.Error("the lower quota does not hold, or took memory away")
	}
}
