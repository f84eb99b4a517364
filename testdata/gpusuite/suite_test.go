//go:build torch

// Package gpusuite_test keeps the suite for real cards in working order, by running it on the simulator.
package gpusuite_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/cudaguard/cudaguard/testdata/rig"
)

// Of the scenarios, which have tests of their own, it takes one for each way of making the card small.
func TestSuiteOnTheSimulator(t *testing.T) {
	m := rig.New(t)
	run := m.Run(rig.Python(t), filepath.Join(rig.Root(), "testdata", "gpusuite", "run.py"),
		"--cudaguard", rig.Binary(t), "--simulator", filepath.Dir(rig.Sim(t).Lib),
		"shared/*", "static/*", "torch/*", "jax/*", "scenario/video_filter", "scenario/segmenter")
	if run.Code != 0 {
		t.Fatalf("status %d\n%s%s", run.Code, run.Stdout, run.Stderr)
	}
	text, err := os.ReadFile(filepath.Join(m.Dir, "gpu-suite.json"))
	if err != nil {
		t.Fatal(err)
	}
	var report struct {
		Cases map[string]struct{ Status, Reason string }
	}
	if err := json.Unmarshal(text, &report); err != nil || len(report.Cases) == 0 {
		t.Fatalf("no results in %s: %v", text, err)
	}
	needsACard := map[string]bool{"torch/cudnn": true, "torch/compile": true, "jax/pool": true}
	for name, result := range report.Cases {
		if (result.Status == "skipped") != needsACard[name] {
			t.Errorf("%s: %+v", name, result)
		}
	}
}
