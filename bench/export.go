package main

import (
	"fmt"
	"syscall"

	"github.com/cudaguard/cudaguard/control/export"
	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

// measureExport shows that every format streams: ten times the events take about the same memory.
func measureExport(b *bench) {
	m, events := b.machine(), *longEvents/10
	short, long := b.trainingRun(events/10), b.trainingRun(events)
	residentMiB := func(format, file string) float64 {
		cmd := m.Command(rig.Binary(b), "export", file, "--format", format)
		b.check(cmd.Run())
		return float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
	}
	for _, format := range export.Names() {
		baseline := residentMiB(format, short)
		b.report(row{
			what:     fmt.Sprintf("Memory to export %s events as %s", text.Count(events), format),
			baseline: fmt.Sprintf("%.0f MiB for a tenth of them", baseline),
			format:   "%.2f×", figures: sample{residentMiB(format, long) / baseline}, target: 1.5,
		})
	}
}
