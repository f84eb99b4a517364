//go:build torch

package page

import (
	"slices"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/testdata/browser"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

// Each cause has to show in the pictures that the page opens with.
func TestPyTorchInChromium(t *testing.T) {
	b := browser.Start(t)

	t.Run("growth", func(t *testing.T) {
		r := openScenario(t, b, rig.FindScenario(t, "region_classifier"))
		blamed := r.heights("c0")
		var parts []int
		for part := range slices.Chunk(blamed, len(blamed)/5+1) {
			parts = append(parts, slices.Max(part))
		}
		if !slices.IsSorted(parts) || parts[4] < 3*parts[0] || !strings.Contains(r.Text("#legend li:has(.paint-c0)"), "region_classifier.py:17") {
			t.Errorf("the leaking line is no wedge: its heights are %v", parts)
		}
		r.explore(0.2, 0.5)
	})

	t.Run("spike", func(t *testing.T) {
		r := openScenario(t, b, rig.FindScenario(t, "keypoints"))
		bulk := r.heights("c1")
		if usual, last := slices.Max(bulk[:len(bulk)*9/10]), slices.Max(bulk); last < 10*max(usual, 1) {
			t.Errorf("the spike is %d pixels high, and the steps before it %d", last, usual)
		}
		if slices.Max(r.heights("failure")) < 80 || r.Text("#close-up-title") != "Just before the failure" {
			t.Error("the request or the close-up is missing")
		}
		r.explore(0.4, 0.7)
	})

	t.Run("fragmentation", func(t *testing.T) {
		r := openScenario(t, b, rig.FindScenario(t, "slides"))
		idle, gap, asked := r.figure("#blocks", "Idle in them"), r.figure("#blocks", "Largest gap"), r.figure("#blocks", "Request")
		if gap >= asked || asked >= idle {
			t.Errorf("the map has %d bytes idle and a gap of %d, for a request of %d", idle, gap, asked)
		}
		if !browser.Eval[bool](r.Tab, `(() => {
			const request = document.querySelector(".asked .paint-request").getBoundingClientRect();
			return [...document.querySelector(".block").querySelectorAll(".piece.paint-c0")]
				.map(pin => pin.getBoundingClientRect()).some(pin => request.left + 10 < pin.left && pin.left < request.right);
		})()`) {
			t.Error("the request does not lie across a tensor that is in its way")
		}
		r.explore(0.2, 0.6)
	})
}
