//go:build torch

package shim_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cudaguard/cudaguard/testdata/rig"
)

type snapshotFrame struct {
	File, Function string
	Line           int
}

type snapshotBlock struct {
	Layer, Device, Address string
	PID                    int
	Bytes                  uint64
	Cache                  bool // the block is the allocator's
	Stack                  []snapshotFrame
}

type dumpAtFailure struct {
	Failure *struct {
		PID    int
		Device string
	}
	Processes []struct{ PID int }
	Devices   []struct {
		UUID        string
		DriverBytes uint64 `json:"driver_bytes"`
		TensorBytes uint64 `json:"tensor_bytes"`
	}
	Live []snapshotBlock
}

type witness struct {
	Allocated, Reserved uint64
	Tensors             []snapshotBlock
}

// PyTorch's own recorder is on in the same run, and is asked at the very failure that dump shows.
func TestDumpAgreesWithPyTorchAtTheFailure(t *testing.T) {
	for _, s := range rig.Scenarios(t, ".") {
		if !s.NeedsPython() || s.Healthy() {
			continue
		}
		t.Run(s.Name, func(t *testing.T) {
			t.Parallel()
			m := rig.New(t)
			result := m.Play(s, rig.Binary(t), "exec", "env", "PYTHONPATH="+stackProgram("witness"))
			var dump dumpAtFailure
			if err := json.Unmarshal([]byte(m.Output(rig.Binary(t), "dump", "--json")), &dump); err != nil || dump.Failure == nil {
				t.Fatalf("the dump has no failure: %v\n%s", err, result.Stderr)
			}
			var want witness
			text, err := os.ReadFile(filepath.Join(m.Dir, fmt.Sprintf("witness-%d.json", dump.Failure.PID)))
			if err != nil || json.Unmarshal(text, &want) != nil {
				t.Fatalf("PyTorch said %q: %v", text, err)
			}
			compareWithWitness(t, dump, want)
		})
	}
}

func compareWithWitness(t *testing.T, dump dumpAtFailure, want witness) {
	tensors := map[string]snapshotBlock{}
	bytes := map[string]uint64{}
	for _, block := range dump.Live {
		if block.PID == dump.Failure.PID && block.Device == dump.Failure.Device {
			owner := block.Layer
			if block.Layer == "tensor" {
				tensors[block.Address] = block
			} else if !block.Cache {
				owner = "another library"
			}
			bytes[owner] += block.Bytes
		}
	}
	if bytes["tensor"] != want.Allocated || bytes["driver"] != want.Reserved || len(tensors) != len(want.Tensors) {
		t.Errorf("the %d tensors and their blocks are %v; PyTorch has %d, with %d allocated and %d reserved",
			len(tensors), bytes, len(want.Tensors), want.Allocated, want.Reserved)
	}
	for _, card := range dump.Devices {
		alone := len(dump.Processes) == 1 && card.UUID == dump.Failure.Device
		if alone && (card.TensorBytes != want.Allocated || card.DriverBytes != want.Reserved+bytes["another library"]) {
			t.Errorf("the card is %+v; PyTorch has %d allocated and %d reserved", card, want.Allocated, want.Reserved)
		}
	}
	compared := 0
	for _, theirs := range want.Tensors {
		// In a backward pass our stack goes on outwards, to the line that began the pass.
		ours := tensors[theirs.Address]
		inner := ours.Stack[:min(len(ours.Stack), len(theirs.Stack))]
		if ours.Bytes != theirs.Bytes || !slices.Equal(inner, theirs.Stack) {
			t.Fatalf("the tensor is\n%+v, and PyTorch says\n%+v", ours, theirs)
		}
		if len(theirs.Stack) > 0 {
			compared++
		}
	}
	t.Logf("%d tensors, %d with stacks", len(want.Tensors), compared)
	if compared == 0 && want.Allocated > 0 {
		t.Error("PyTorch had no stack to compare with")
	}
}
