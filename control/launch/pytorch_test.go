//go:build torch

package launch

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/control/collect"
	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/puppet"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

func pythonProgram(name string) string {
	return filepath.Join(rig.Root(), "control/launch/testdata/programs", name)
}

// shareACard has one job leak most of the card, and then its neighbour take a step that needs more than
// its earlier ones. It returns their answers, and the dump of the one that failed.
func shareACard(t *testing.T, quota string) (leaking, healthy string, failed document) {
	m := newMachine(t)
	start := func(args ...string) *puppet.Puppet {
		command := []string{"exec", "--quota", quota, rig.Python(t), pythonProgram("trainer.py")}
		return puppet.Start(t, m.Command(rig.Binary(t), append(command, args...)...))
	}
	neighbour, leaker := start(), start("--leak")
	neighbour.Do("5 1024")
	leaking = leaker.Do("75 4096")
	healthy = neighbour.Do("1 32768")
	neighbour.Wait()
	leaker.Wait()
	runs, err := store.List(m.Store)
	check(t, err)
	for _, run := range runs {
		if d := m.dump(run.Name()); *d.Run.ExitCode != 0 {
			failed = d
		}
	}
	return leaking, healthy, failed
}

func TestWithoutQuotasALeakKillsItsNeighbour(t *testing.T) {
	if leaking, healthy, d := shareACard(t, "none"); leaking != "ok" || healthy != "failed" || d.Diagnosis.Cause != "neighbour" {
		t.Errorf("the leaking job says %q and the healthy one %q; the verdict is %+v", leaking, healthy, d.Diagnosis)
	}
}

func TestWithQuotasOnlyTheLeakingJobFails(t *testing.T) {
	leaking, healthy, d := shareACard(t, "50%")
	if leaking != "failed" || healthy != "ok" {
		t.Fatalf("the leaking job says %q and the healthy one %q", leaking, healthy)
	}
	source, err := os.ReadFile(pythonProgram("trainer.py"))
	check(t, err)
	before, _, _ := strings.Cut(string(source), "history.append")
	verdict := d.Diagnosis
	if verdict.Cause != "quota" || !slices.Contains(verdict.Contributing, "growth") || verdict.Sites[0].Line != strings.Count(before, "\n")+1 {
		t.Errorf("the verdict is %+v", verdict)
	}
}

func TestEveryProcessOfAShellTorchrunForkAndSpawnIsInOneRun(t *testing.T) {
	m := newMachine(t)
	result := m.Run(rig.Binary(t), "exec", "sh", "-c", `"$0" -m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2 "$1" && "$2" 'keep 50'`,
		rig.Python(t), pythonProgram("tree.py"), puppet.Program(t))
	if result.Code != 0 || strings.Count(result.Stderr, "cudaguard: ") != 1 {
		t.Fatalf("the job gave %+v", result)
	}
	run, err := collect.Open(m.Store, "")
	check(t, err)
	defer run.Close()
	check(t, run.Verify())
	held := map[store.ProcessID]uint64{}
	for events, err := range run.Events(0, run.Summary.Events) {
		check(t, err)
		for _, e := range events {
			if e.Op == store.Alloc && (e.Layer == store.Tensor || run.Process(e.Process).Torch == "") {
				held[e.Process] += e.Bytes / rig.MiB
			}
		}
	}
	if got := slices.Sorted(maps.Values(held)); !slices.Equal(got, []uint64{10, 20, 30, 40, 50}) {
		t.Errorf("the processes held %v MiB", got)
	}
}
