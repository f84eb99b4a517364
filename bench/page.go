package main

import (
	"os"
	"path/filepath"

	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/testdata/browser"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

// measurePage times a page from the start of its loading until the first frame after it was drawn.
func measurePage(b *bench) {
	m, chromium := rig.New(b), browser.Start(b)
	report := func(events uint64) string {
		file := filepath.Join(b.TempDir(), "report.html")
		m.Output(rig.Binary(b), "report", b.trainingRun(events), "-o", file)
		return file
	}
	opening := func(file string) contender {
		return func() float64 {
			tab := chromium.Open(b, file, "[data-ready]")
			defer tab.Close()
			return browser.Eval[float64](tab, "Number(document.documentElement.dataset.ready)") / 1000
		}
	}
	const few = 10_000
	long, short := report(*longEvents), report(few)
	info, err := os.Stat(long)
	b.check(err)
	seconds := b.interleave(opening(long), opening(short))

	what := "report of " + text.Plural(*longEvents, "event")
	b.report(row{what: what + ", size", format: "%.2f MB", figures: sample{float64(info.Size()) / 1e6}, target: 5})
	b.report(row{what: what + ", time to open", baseline: "headless Chromium, no GPU", format: "%.2f s", figures: seconds[0], target: 2})
	b.report(row{what: "The same", baseline: "that of " + text.Plural(few, "event"), format: "%.2f×", figures: seconds[0].over(seconds[1]), target: 3})
}
