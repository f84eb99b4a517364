package main

import (
	"fmt"
	"syscall"
	"time"

	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/node"
	"github.com/cudaguard/cudaguard/testdata/rig"
	"github.com/cudaguard/cudaguard/testdata/synth"
)

// measureServe has every job make a burst of steps each second, for two seconds a round, while it is scraped.
func measureServe(b *bench) {
	const jobs, stepsInBurst, eventsInStep = 200, 250, 4
	m := b.machine(81920)
	agent := node.Serve(b, m)
	var running []*node.Job
	for i := range jobs {
		running = append(running, node.StartJob(b, m, fmt.Sprint("CUDAGUARD_JOB=job-", i), "CUDAGUARD_CONTROLLED=1"))
		running[i].Expect("take 1", "ok")
	}
	agent.AwaitSum(jobs, "cudaguard_jobs")

	began, spent := time.Now(), b.processorTime(agent.Process.Pid)
	bursts, beat := 2*b.rounds, time.NewTicker(time.Second/jobs)
	defer beat.Stop()
	for range bursts {
		for _, job := range running {
			<-beat.C
			job.Expect(fmt.Sprint("steps ", stepsInBurst), "ok")
		}
		agent.Metrics()
	}
	elapsed := time.Since(began).Seconds()
	share := 100 * (b.processorTime(agent.Process.Pid) - spent).Seconds() / elapsed
	for _, job := range running {
		job.End()
	}
	agent.AwaitSum(0, "cudaguard_jobs")
	resident := b.peakResidentMiB(agent.Process.Pid)
	agent.Stop(syscall.SIGTERM)

	// What no run holds is lost, whether or not it was counted so.
	made, lost := uint64(bursts*stepsInBurst*eventsInStep), uint64(0)
	runs, err := store.List(m.Store)
	b.check(err)
	if len(runs) != jobs {
		b.Fatalf("%d jobs left %d runs", jobs, len(runs))
	}
	for _, run := range runs {
		b.check(run.Err)
		lost += max(run.Run.LostEvents, made-min(made, run.Run.Events))
	}
	load := fmt.Sprintf("%.0f events a second for %.0f s, on %.0f%% of a core", float64(jobs*made)/elapsed, elapsed, share)
	b.report(row{what: fmt.Sprintf("serve with %d jobs, most resident memory", jobs), baseline: load, format: "%.0f MiB", figures: sample{resident}, target: 500})
	b.report(row{what: "Events that it lost", baseline: "the same run", format: "%.0f", figures: sample{float64(lost)}})
}

// measureRanks gives each rank a run of its own, which is the slowest layout to read.
func measureRanks(b *bench) {
	const ranks, ranksOnHost, failing, steps = 1024, 8, 700, 100
	m := b.machine()
	for rank := range ranks {
		trainer := synth.Training{Layers: 8, OOM: rank == failing}.Begin()
		trainer.Run.Host = fmt.Sprint("node", rank/ranksOnHost)
		trainer.Run.Processes[0].Env = map[string]string{"SLURM_JOB_ID": "1", "SLURM_NTASKS": fmt.Sprint(ranks), "SLURM_PROCID": fmt.Sprint(rank)}
		recorder := trainer.Create(b, m.Store, store.Options{})
		for range steps {
			trainer.Step()
			trainer.Feed(recorder)
		}
		trainer.End()
		trainer.Finish(b, recorder)
	}
	b.rounds = min(b.rounds, 5)
	seconds := b.interleave(func() float64 {
		began := time.Now()
		page := m.Output(rig.Binary(b), "dump", "--job", "1")
		node.Contains(b, page, "1,024 ranks on 128 hosts", fmt.Sprintf("Rank %d on node%d failed first", failing, failing/ranksOnHost))
		return time.Since(began).Seconds()
	})[0]
	b.report(row{
		what: "dump --job of 1,024 ranks", baseline: fmt.Sprintf("a file for each, of %d generated steps, in the page cache", steps),
		format: "%.2f s", figures: seconds, target: 10,
	})
}
