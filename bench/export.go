package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/cudaguard/cudaguard/control/export"
	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

// measureExport shows that every format streams: ten times the events take about the same memory.
func measureExport(b *bench) {
	m, events := b.machine(), *longEvents/10
	short, long := b.trainingRun(events/10), b.trainingRun(events)
	residentMiB := func(format, file string) float64 {
		return b.watchResidentMiB(m.Command(rig.Binary(b), "export", file, "--format", format))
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

// watchResidentMiB runs a command. Its rusage would not do: that counts what this process held at the fork.
func (b *bench) watchResidentMiB(cmd *exec.Cmd) float64 {
	b.check(cmd.Start())
	for kib := 0.0; ; time.Sleep(time.Millisecond) {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
		b.check(err)
		_, figure, running := strings.Cut(string(status), "VmHWM:")
		if !running {
			b.check(cmd.Wait())
			return kib / 1024
		}
		_, err = fmt.Sscan(figure, &kib)
		b.check(err)
	}
}
