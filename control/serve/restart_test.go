package serve

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/node"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

func TestRestartLosesNothing(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			m := rig.New(t)
			agent := node.Serve(t, m)
			lasting, brief := node.StartJob(t, m, "CUDAGUARD_JOB=lasting"), node.StartJob(t, m, "CUDAGUARD_JOB=brief")
			lasting.Expect("take 10", "ok")
			brief.Expect("take 10", "ok")
			runs := map[string]string{"lasting": agent.RunOf("lasting"), "brief": agent.RunOf("brief")}
			lasting.Expect("churn 1000", "ok")
			if code := agent.Stop(signal); signal == syscall.SIGTERM && code != 0 {
				t.Fatalf("serve exited with %d:\n%s", code, agent.Log())
			}

			lasting.Expect("churn 2000", "ok")
			brief.Expect("churn 500", "ok")
			brief.Expect("exit 3", "")
			m.Finish(node.Preloaded(t, m, []string{"CUDAGUARD_JOB=lasting"}, node.Program(t), "churn 7"))
			m.Finish(node.Preloaded(t, m, []string{"CUDAGUARD_JOB=unseen"}, node.Program(t), "churn 9"))
			agent = node.Serve(t, m)
			runs["unseen"] = agent.RunOf("unseen")
			lasting.Expect("churn 4000", "ok")
			lasting.End()

			for name, want := range map[string]int{"lasting": 7008, "brief": 501, "unseen": 9} {
				agent.AwaitEnd(runs[name])
				d := dump(t, m, runs[name], "--at", "end")
				if d.allocations() != want || d.Run.LostEvents != 0 {
					t.Errorf("%s has %d allocations, not %d, and lost %d events", name, d.allocations(), want, d.Run.LostEvents)
				}
				if name == "brief" && (d.Run.ExitCode == nil || *d.Run.ExitCode != 3) {
					t.Errorf("brief's exit code is %v", d.Run.ExitCode)
				}
			}
			if files, _ := filepath.Glob(filepath.Join(m.Store, "[0-9a-f]*")); len(files) != 3 {
				t.Errorf("the store has %v", files)
			}
		})
	}
}

func TestAKillBetweenStoringARunAndClearingUp(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	agent, job := node.Serve(t, m), node.StartJob(t, m, "CUDAGUARD_JOB=once")
	job.Expect("take 1", "ok")
	run := agent.RunOf("once")
	agent.Stop(syscall.SIGTERM)
	job.End()
	left := []string{segmentsIn(t, m.Segments)[0], filepath.Join(m.Store, run+".lock")}
	for _, path := range left {
		node.Check(t, os.Link(path, path+".kept"))
	}
	dump(t, m, run) // finishes it, as serve would have
	for _, path := range left {
		node.Check(t, os.Rename(path+".kept", path))
	}

	agent = node.Serve(t, m)
	agent.AwaitEnd(run)
	agent.Stop(syscall.SIGTERM)
	if files, _ := filepath.Glob(filepath.Join(m.Store, "*")); len(files) != 1 || len(segmentsIn(t, m.Segments)) > 0 {
		t.Errorf("the store has %v:\n%s", files, agent.Log())
	}
}

// Jobs come and go while serve is killed at any point of adopting, committing and finishing them.
func TestSoakKillsAtAnyMoment(t *testing.T) {
	t.Parallel()
	m, random := rig.New(t), rand.New(rand.NewPCG(8, 1))
	lasting := node.StartJob(t, m, "CUDAGUARD_JOB=lasting")
	want := map[string]int{}
	churn := func(name string) string {
		count := 1 + random.IntN(300)
		want[name] += count
		return fmt.Sprint("churn ", count)
	}
	for round := range rig.Rounds(4) {
		agent := node.Serve(t, m)
		lasting.Expect(churn("lasting"), "ok")
		for _, name := range []string{"lasting", fmt.Sprint("brief-", round)} {
			m.Finish(node.Preloaded(t, m, []string{"CUDAGUARD_JOB=" + name, "CUDAGUARD_CONTROLLED=1"}, node.Program(t), churn(name)))
		}
		// Runs are created at once, and committed or finished after about a second.
		time.Sleep(time.Duration(random.IntN(2))*time.Second + time.Duration(random.IntN(80))*time.Millisecond)
		agent.Stop(syscall.SIGKILL)
	}
	lasting.End()
	agent := node.Serve(t, m)
	node.Await(t, func() string {
		claims, _ := filepath.Glob(filepath.Join(m.Store, "*.lock"))
		if left := append(segmentsIn(t, m.Segments), claims...); len(left) > 0 {
			return fmt.Sprintf("%v are left:\n%s", left, agent.Log())
		}
		return ""
	})

	runs, err := store.List(m.Store)
	node.Check(t, err)
	for _, run := range runs {
		if got := dump(t, m, run.Path, "--at", "end").allocations(); got != want[run.Run.Job] {
			t.Errorf("run %s of %s has %d allocations, not %d", run.Name(), run.Run.Job, got, want[run.Run.Job])
		}
	}
	if len(runs) != len(want) {
		t.Errorf("%d jobs have %d runs", len(want), len(runs))
	}
}
