package rig_test

import (
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/testdata/rig"
)

func TestPlayRunsOutOfMemory(t *testing.T) {
	m := rig.New(t)
	result := m.Play(rig.FindScenario(t, "video_filter"), "env")
	if result.Code != 1 || !strings.Contains(result.Stderr, "out of memory") {
		t.Fatalf("got %+v, want it to run out of memory", result)
	}
	if card := m.Cards()[0]; card.Used != 0 || card.Peak < card.Total-128*rig.MiB {
		t.Errorf("got %+v, want an empty card that has been full", card)
	}
}
