package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

func measureExec(b *bench) {
	m := b.machine()
	run := func(command func() *exec.Cmd) contender {
		return func() float64 {
			began := time.Now()
			b.check(command().Run())
			return time.Since(began).Seconds() * 1000
		}
	}
	ms := b.interleave(run(func() *exec.Cmd { return m.Command("true") }), run(func() *exec.Cmd { return b.guarded(m, "true") }))
	b.report(row{
		what: "cudaguard exec true", baseline: fmt.Sprintf("%.2f ms for true", ms[0].median()),
		format: "%+.1f ms", figures: ms[1].minus(ms[0]), target: 20,
	})
}

// measureIntake counts the processor time of all the controller's threads, so its rate is that of one core.
func measureIntake(b *bench) {
	const catchUp = 200 * time.Millisecond
	m := b.machine()
	cmd := b.guarded(m, rig.Compile(b, program("flood.c"), "-O2", rig.NoRuntime))
	flood, stop := b.worker(cmd)
	controller := cmd.Process.Pid
	var offered sample
	rates := b.interleave(func() float64 {
		began, spent := time.Now(), b.processorTime(controller)
		millions := flood() / 1e6
		offered = append(offered, millions/time.Since(began).Seconds())
		time.Sleep(catchUp)
		return millions / (b.processorTime(controller) - spent).Seconds()
	})[0]

	// A second for each round takes in the commit that even an idle controller makes twice a minute.
	time.Sleep(2 * time.Second)
	began, spent := time.Now(), b.processorTime(controller)
	time.Sleep(time.Duration(b.rounds) * time.Second)
	idle := 100 * (b.processorTime(controller) - spent).Seconds() / time.Since(began).Seconds()
	resident := b.peakResidentMiB(controller)

	stop()
	runs, err := store.List(m.Store)
	b.check(err)
	run := runs[0].Run
	load := fmt.Sprintf("%.0f million events, offered at %.1f million a second", float64(run.Events+run.LostEvents)/1e6, offered.median())
	b.report(row{what: "Controller intake on one core, events a second", baseline: load, format: "%.1f million", figures: rates, target: 5, atLeast: true})
	b.report(row{what: "Events that it lost", baseline: "the same run", format: "%.0f", figures: sample{float64(run.LostEvents)}})
	b.report(row{what: "Its most resident memory", baseline: "the same run", format: "%.0f MiB", figures: sample{resident}, target: 100})
	b.report(row{what: "Its share of a core while the job is idle", baseline: "the same run", format: "%.2f%%", figures: sample{idle}, target: 0.5})
}

func (b *bench) processorTime(pid int) (sum time.Duration) {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	b.check(err)
	for _, thread := range threads {
		text, err := os.ReadFile(thread)
		b.check(err)
		var running time.Duration
		_, err = fmt.Sscan(string(text), &running)
		b.check(err)
		sum += running
	}
	return sum
}

func (b *bench) peakResidentMiB(pid int) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	b.check(err)
	_, figure, _ := strings.Cut(string(status), "VmHWM:")
	var kib float64
	_, err = fmt.Sscan(figure, &kib)
	b.check(err)
	return kib / 1024
}
