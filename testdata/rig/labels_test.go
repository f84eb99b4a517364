//go:build labels

package rig_test

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/testdata/rig"
)

// TestLabels plays the second set without cudaguard: each program must fail for want of memory, and
// finish once its fix is applied.
func TestLabels(t *testing.T) {
	for _, s := range rig.Scenarios(t, cmp.Or(os.Getenv("SCENARIOS"), "second")) {
		t.Run(s.Name, func(t *testing.T) {
			if s.Cause[0] == "quota" {
				finishes(t, s)
				s.Env["SIMGPU_MIB"] = "3276" // a card the size of the quota
				runsOut(t, s)
				return
			}
			if !s.Healthy() {
				runsOut(t, s)
				s = fixed(t, s)
			}
			finishes(t, s)
		})
	}
}

func runsOut(t *testing.T, s rig.Scenario) {
	result := rig.New(t).Play(s)
	said := strings.ToLower(result.Stderr)
	if result.Code == 0 || !strings.Contains(said, "memory") && !strings.Contains(said, "cuda error 2\n") {
		t.Errorf("it did not run out of memory: %+v", result)
	}
	t.Log(result.Stdout, result.Stderr)
}

func finishes(t *testing.T, s rig.Scenario) {
	if result := rig.New(t).Play(s); result.Code != 0 {
		t.Errorf("it did not finish: %+v", result)
	}
}

// fixed returns the scenario with its patch applied and nothing beside it.
func fixed(t *testing.T, s rig.Scenario) rig.Scenario {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(s.Dir)); err != nil {
		t.Fatal(err)
	}
	s.Dir, s.Beside = dir, nil
	if len(s.Patch) == 0 {
		return s
	}
	file := filepath.Join(dir, s.Run[1])
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(file, []byte(strings.Replace(string(text), s.Patch[0], s.Patch[1], 1)), 0o644); err != nil {
		t.Fatal(err)
	}
	return s
}
