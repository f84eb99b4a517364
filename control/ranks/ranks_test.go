package ranks

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/node"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

func kinds(j *Job) (kinds []string) {
	for _, difference := range j.Differences {
		kinds = append(kinds, difference.Kind)
	}
	return kinds
}

func TestHowARankDiffers(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		env    string
		orders []string
		kinds  []string
		says   string
	}{
		"leak":    {"", []string{"leak 32"}, []string{"site"}, "at their peak the others hold none"},
		"request": {"", []string{"steps 20", "need 900"}, []string{"request"}, "It asked for 900 MiB at job.c:"},
		"quota":   {"CUDAGUARD_QUOTA=403MiB", []string{"steps 20"}, []string{"quota"}, "Its quota is 403 MiB; the others have none."},
		"card":    {"SIMGPU_MIB=403", []string{"steps 20"}, []string{"card"}, "with 403 MiB; the others' is"},
		"setting": {"PYTORCH_ALLOC_CONF=a:b", []string{"steps 20", "exit 7"}, []string{"setting"}, "it exited with code 7 in step 20, and not for want"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := rig.New(t, 1024)
			var jobs []*node.Job
			for rank := range 3 {
				m.Setenv("SIMGPU_STATE", filepath.Join(t.TempDir(), "card")) // each rank has its own
				cmd := m.Command(rig.Binary(t), "exec", node.Program(t))
				cmd.Env = append(cmd.Env, "SLURM_JOB_ID=41", "SLURM_NTASKS=3", fmt.Sprint("SLURM_PROCID=", rank))
				if rank == 1 && c.env != "" {
					cmd.Env = append(cmd.Env, c.env)
				}
				jobs = append(jobs, node.Drive(t, cmd))
				jobs[rank].Expect("need 100", "ok")
			}
			node.Await(t, func() string {
				if j, err := Read(m.Store, "41"); err != nil || len(j.Ranks) < 3 {
					return fmt.Sprint("the ranks are not all stored: ", err)
				}
				return ""
			})
			jobs[0].Expect("steps 30", "ok")
			jobs[2].Expect("steps 30", "ok")
			for _, order := range c.orders {
				jobs[1].Ask(order)
			}
			jobs[1].End()
			jobs[0].Expect("exit 1", "")
			jobs[0].End()

			var j Job
			node.Check(t, json.Unmarshal([]byte(m.Output(rig.Binary(t), "dump", "--job", "41", "--json")), &j))
			page := m.Output(rig.Binary(t), "dump", "--job", "41")
			if *j.First.Rank != 1 || j.Ranks[1].Outcome != Error || j.Ranks[2].Outcome != Running || !slices.Equal(kinds(&j), c.kinds) {
				t.Errorf("the differences are %v, in:\n%s", kinds(&j), page)
			}
			node.Contains(t, page, "Job 41: 3 ranks on 1 host. Rank 1 on", c.says)
		})
	}
}

// record stores a run of one process that lasts ten seconds. A negative code stands for a kill.
func record(t *testing.T, dir, host string, start time.Duration, code int, env string) string {
	t.Helper()
	process := store.Process{ID: 1, Env: map[string]string{}}
	if code >= 0 {
		process.ExitCode = &code
	}
	for _, variable := range strings.Fields(env) {
		name, value, _ := strings.Cut(variable, "=")
		process.Env[name] = value
	}
	started := time.Now().Truncate(24 * time.Hour).Add(start - 48*time.Hour)
	run := store.Run{Job: process.Env["CUDAGUARD_JOB"], Host: host, Started: started, Ended: started.Add(10 * time.Second), Processes: []store.Process{process}}
	recorder, err := replay.Create(dir, run, store.Options{})
	node.Check(t, err)
	recorder.Add([]store.Event{{Op: store.Exit, Process: 1, Card: store.NoCard, Time: 10 * time.Second}})
	node.Check(t, recorder.Close(run, nil))
	return recorder.ID()
}

func page(t *testing.T, dir, id string, rows int) string {
	t.Helper()
	j, err := Read(dir, id)
	node.Check(t, err)
	var out strings.Builder
	node.Check(t, j.Write(&out, rows, text.Style{}))
	return out.String()
}

func TestEachLaunchersNumbers(t *testing.T) {
	t.Parallel()
	for _, env := range []string{
		"TORCHELASTIC_RUN_ID=j RANK=%d",
		"SLURM_JOB_ID=j SLURM_PROCID=%d",
		"SLURM_JOB_ID=j SLURM_PROCID=0 TORCHELASTIC_RUN_ID=none RANK=%d",
		"SLURM_JOB_ID=9 SLURM_PROCID=0 PMIX_NAMESPACE=j OMPI_COMM_WORLD_RANK=%d",
		"CUDAGUARD_JOB=j PMI_RANK=%d",
		"CUDAGUARD_JOB=j JOB_COMPLETION_INDEX=%d",
	} {
		dir := t.TempDir()
		record(t, dir, "a", 2*time.Second, 1, fmt.Sprintf(env, 0))
		record(t, dir, "b", time.Second, -1, fmt.Sprintf(env, 1))
		record(t, dir, "b", 0, 1, "SLURM_JOB_ID=other RANK=2")
		node.Contains(t, page(t, dir, "j", DefaultRows), "2 ranks on 2 hosts. Rank 1 on b failed first: it was killed or crashed", "exit 1, +1")
	}
}

func TestAnIDThatWasUsedBefore(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	record(t, dir, "a", 0, 0, "CUDAGUARD_JOB=nightly RANK=0")
	earlier := record(t, dir, "b", time.Second, 2, "CUDAGUARD_JOB=nightly RANK=1")
	record(t, dir, "a", time.Hour, 0, "CUDAGUARD_JOB=nightly RANK=0")
	record(t, dir, "b", time.Hour+time.Minute, 0, "CUDAGUARD_JOB=nightly RANK=1")
	node.Contains(t, page(t, dir, "nightly", DefaultRows), "2 ranks", "None is known to have failed", "cudaguard dump --job "+earlier)
	node.Contains(t, page(t, dir, earlier, DefaultRows), "Job nightly: 2 ranks", "Rank 1 on b failed first: it exited with code 2")
}

func TestNamesakesThatRunAtOnceAreNotMixed(t *testing.T) {
	t.Parallel()
	for _, apart := range []string{"CUDAGUARD_NAMESPACE", "SLURM_JOB_ID"} {
		dir := t.TempDir()
		failing := record(t, dir, "a", 0, 3, "CUDAGUARD_JOB=train RANK=0 "+apart+"=1")
		record(t, dir, "b", time.Second, 0, "CUDAGUARD_JOB=train RANK=0 "+apart+"=2")
		record(t, dir, "c", 2*time.Second, 0, "CUDAGUARD_JOB=train RANK=1 "+apart+"=2")
		node.Contains(t, page(t, dir, "train", DefaultRows), "2 ranks on 2 hosts. None is known", "cudaguard dump --job "+failing)
		node.Contains(t, page(t, dir, failing, DefaultRows), "1 rank on 1 host. Rank 0 on a failed first")
	}
}

func TestWhatIsNotKnownIsSaid(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for _, rank := range []int{0, 1, 5, 6} {
		record(t, dir, fmt.Sprint("node\x1b", rank), time.Duration(rank)*time.Millisecond, 1, fmt.Sprintf("SLURM_JOB_ID=7 SLURM_NTASKS=8 SLURM_PROCID=%d", rank))
	}
	node.Check(t, os.WriteFile(store.Path(dir, "stray"), []byte("not a run"), 0o600))
	node.Contains(t, page(t, dir, "7", 2), `Rank 0 on node\x1b0 failed first`, "no record of 4 ranks (2-4, 7)", "rests on their clocks", "and 2 more (exit 1: 2)")
	if _, err := Read(dir, "seven"); err == nil || !strings.Contains(err.Error(), "the latest jobs there are 7") {
		t.Errorf("an unknown id gave %v", err)
	}
}
