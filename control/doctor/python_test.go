//go:build torch

package doctor

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/cudaguard/cudaguard/testdata/rig"
)

func TestEachFeatureOfPyTorchIsShown(t *testing.T) {
	t.Parallel()
	checks := examine(t, newMachine(t), "--python", rig.Python(t))
	for _, name := range []string{"python", "pytorch", "tensors", "backward", "failures", "phases"} {
		expect(t, checks, name, OK, "")
	}
}

func TestWithNoCardPyTorchIsJudgedByItsSymbols(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.Setenv("CUDA_VISIBLE_DEVICES", "")
	checks := examine(t, m, "--python", rig.Python(t))
	expect(t, checks, "python", Skipped, "should attach")
	expect(t, checks, "backward", Skipped, "has the function")
}

func TestInterpretersThatWillNotAttach(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	python := func(version string) string {
		return filepath.Join(rig.Installed(t, "install-python.sh", version), "bin", "python")
	}
	expect(t, examine(t, m, "--python", python("3.14t")), "python", Warning, "free-threaded")

	wrapper := filepath.Join(m.Getenv("PATH"), "python")
	if err := os.WriteFile(wrapper, []byte("#!/bin/sh\nLD_PRELOAD= exec '"+python("3.9")+"' \"$@\"\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	checks := examine(t, m)
	expect(t, checks, "python", Failure, "clears LD_PRELOAD")
	expect(t, checks, "pytorch", Skipped, "does not have it")
}
