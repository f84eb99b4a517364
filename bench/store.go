package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/rig"
	"github.com/cudaguard/cudaguard/testdata/synth"
)

// measureSize counts the whole file: stacks, steps, checkpoints and bbolt's own pages too.
func measureSize(b *bench) {
	for _, job := range [][2]string{
		{"Stored size of a PyTorch training run, an event", "step.py"},
		{"The same with uneven sequences and timing", "train.py"},
	} {
		m := b.machine()
		cmd := b.guarded(m, rig.Python(b), program(job[1]))
		cmd.Stdin = strings.NewReader(strings.Repeat("\n", 100))
		b.check(cmd.Run())
		runs, err := store.List(m.Store)
		b.check(err)
		run := synth.Open(b, runs[0].Path)
		if run.Run.LostEvents > 0 || len(run.Thinned()) > 0 {
			b.Fatalf("the record of %s is not whole", job[1])
		}
		b.report(row{
			what:     job[0],
			baseline: fmt.Sprintf("%s in %s", text.Plural(run.Summary.Events, "event"), text.Plural(run.Summary.Steps, "step")),
			format:   "%.2f B", figures: sample{float64(runs[0].Bytes) / float64(run.Summary.Events)}, target: 1,
		})
	}
}

// measureDump uses made-up runs, since PyTorch takes many minutes over a hundred million events.
func measureDump(b *bench) {
	m := b.machine()
	var resident sample
	dump := func(events uint64) contender {
		path := b.trainingRun(events)
		return func() float64 {
			cmd := m.Command(rig.Binary(b), "dump", "--json", path)
			out, err := cmd.StdoutPipe()
			b.check(err)
			began := time.Now()
			b.check(cmd.Start())
			// The diagnosis comes before the first byte, and the live set does not fit a pipe, so the process
			// is still there to be asked. Its rusage would include this one's memory, from before the exec.
			start := make([]byte, 4096)
			_, err = io.ReadFull(out, start)
			b.check(err)
			resident = append(resident, b.peakResidentMiB(cmd.Process.Pid))
			rest, err := io.ReadAll(out)
			b.check(err)
			b.check(cmd.Wait())
			took := time.Since(began).Seconds()
			if !strings.Contains(string(start)+string(rest), `"cause": "spike"`) {
				b.Fatalf("the run of %d events was not diagnosed", events)
			}
			return took
		}
	}
	long, short := *longEvents, *longEvents/10
	seconds := b.interleave(dump(long), dump(short))
	b.report(row{
		what: fmt.Sprintf("dump with diagnosis, of %s", text.Plural(long, "event")), baseline: "a made-up training run",
		format: "%.2f s", figures: seconds[0], target: 1,
	})
	b.report(row{
		what: "The same against a tenth as many", baseline: fmt.Sprintf("%.2f s", seconds[1].median()),
		format: "%.2f×", figures: seconds[0].over(seconds[1]), target: 2,
	})
	b.report(row{what: "Its most resident memory", baseline: "either run", format: "%.0f MiB", figures: sample{resident.quantile(1)}, target: 200})
}
