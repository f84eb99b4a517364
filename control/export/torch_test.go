//go:build torch

package export

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/cudaguard/cudaguard/control/collect"
	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/testdata/rig"
	"github.com/cudaguard/cudaguard/testdata/synth"
)

// reading is what testdata/read_snapshots.py says of one file.
type reading struct {
	Reserved, Allocated int64
	Failures            int
	Layout              [][]int64 // each segment's address and size, and those of its live blocks
}

func TestPyTorchReadsTheSnapshots(t *testing.T) {
	m := rig.New(t, 2048)
	here, python, cudaguard := filepath.Join(rig.Root(), "control/export/testdata"), rig.Python(t), rig.Binary(t)
	var files []string
	want := map[string]reading{}
	add := func(name string, run *replay.Run, at string, last int) {
		content, _ := export(t, run, "torch", Options{At: at, Last: last})
		check(t, os.WriteFile(filepath.Join(m.Dir, name), content, 0o600))
		var totals reading
		for _, block := range dumpOf(t, run, at).Live {
			if block.Device != nil && block.Layer == "driver" {
				totals.Reserved += block.Bytes
			}
			if block.Device != nil && !block.Cache {
				totals.Allocated += block.Bytes
			}
		}
		files, want[name] = append(files, name), totals
	}
	record := func(name string, command ...string) {
		if result := m.Run(cudaguard, append([]string{"exec"}, command...)...); !strings.Contains(result.Stderr, "out of memory") {
			t.Fatalf("%s did not run out of memory:\n%s", name, result.Stderr)
		}
		m.Output(cudaguard, "dump", "--verify")
		run, err := collect.Open(m.Store, "")
		check(t, err)
		defer run.Close()
		add(name, run.Run, "", 0)
		add(name+"-step", run.Run, "step:3", 40)
	}
	record("native", python, filepath.Join(here, "leak.py"), "own")
	record("c", rig.Compile(t, filepath.Join(rig.Root(), "testdata/demo/pipeline.c")))
	m.Setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
	record("expandable", python, filepath.Join(here, "leak.py"), "own-expandable")
	add("ranks", synth.Open(t, synth.Training{Events: 5000, Ranks: 2}.Record(t, t.TempDir())), "", 0)
	add("hostile", hostile(t), "", 0)

	var got map[string]reading
	check(t, json.Unmarshal([]byte(m.Output(python, append([]string{filepath.Join(here, "read_snapshots.py"), "own"}, files...)...)), &got))
	for name, totals := range want {
		if r := got[name]; r.Reserved != totals.Reserved || r.Allocated != totals.Allocated || r.Allocated == 0 {
			t.Errorf("%s: PyTorch reads %d reserved and %d allocated, and dump says %d and %d", name, r.Reserved, r.Allocated, totals.Reserved, totals.Allocated)
		}
	}
	for _, name := range []string{"native", "c", "expandable"} {
		if got[name].Failures != 1 {
			t.Errorf("the trace of %s has %d failures", name, got[name].Failures)
		}
	}
	if diff := cmp.Diff(got["own"].Layout, got["native"].Layout); diff != "" {
		t.Errorf("the segments differ from those of PyTorch's own snapshot:\n%s", diff)
	}
}
