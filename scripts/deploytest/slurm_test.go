//go:build cluster

package deploytest

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/control/ranks"
	"github.com/cudaguard/cudaguard/testdata/node"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

// asNobody comes before a command, to run it as a user that every machine knows by name.
var asNobody = []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}

// rankScript has rank 2 leak once all have a context and /work/go exists. The others then exit, as a failed
// collective makes them.
const rankScript = `#!/bin/sh
rank=${OMPI_COMM_WORLD_RANK:-$SLURM_PROCID}
cd "$(dirname "$0")/../work"
if [ $rank = 2 ]; then
    { until [ -e go ] && [ -e 0 ] && [ -e 1 ] && [ -e 3 ]; do sleep 0.05; done; echo "leak 16"; } | ../app/job
    touch failed
    exit 1
fi
{ echo "steps 20"; until [ -e failed ]; do sleep 0.05; done; echo "exit 5"; } | ../app/job | { read -r _; touch $rank; cat; }
`

func (h *host) rankProgram() string {
	h.Output("mkdir", "-m", "777", h.at("/work"))
	return write(h.t, h.at("/app/rank"), rankScript, 0o755)
}

// wantRankTwoFirst returns what `dump --job` says.
func (h *host) wantRankTwoFirst(id string) (job ranks.Job) {
	h.t.Helper()
	node.Check(h.t, json.Unmarshal([]byte(h.Output(rig.Binary(h.t), "dump", "--job", id, "--json")), &job))
	page := h.Output(rig.Binary(h.t), "dump", "--job", id)
	node.Contains(h.t, page, "4 ranks", "Rank 2 on", "failed first: it ran out of memory", "from job.c:")
	h.dump(job.First.Run)
	return job
}

func TestSlurmRecipe(t *testing.T) {
	h := newHost(t)
	policy := write(t, h.at("/etc/cudaguard/policy.yaml"), "rules: [{job: my_train.*, user: nobody, quota: 2GiB}]", 0o644)
	agent := node.Serve(t, h.Machine, "--policy", policy)
	h.Setenv("SLURM_CONF", write(t, h.at("/etc/slurm/slurm.conf"), strings.ReplaceAll(`
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
StateSaveLocation=DIR/state
SlurmdSpoolDir=DIR/spool
SlurmctldPidFile=DIR/slurmctld.pid
SlurmdPidFile=DIR/slurmd.pid
MailProg=/bin/true
TaskProlog=DIR/task-prolog.sh
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=gpu Nodes=ALL Default=YES
`, "DIR", h.at("/etc/slurm")), 0o644))
	write(t, h.at("/etc/slurm/task-prolog.sh"), h.moved("slurm/task-prolog.sh", "="), 0o755)
	h.Output("mkdir", "-m", "755", h.at("/etc/slurm/state"), h.at("/etc/slurm/spool"))
	inside := h.isolate()
	// With 127.0.0.1 alone, getaddrinfo takes the machine to have no IPv4.
	node.Check(t, inside("ip", "address", "add", "127.0.0.2/8", "dev", "lo").Run())
	controller := node.Start(t, inside(node.Tool(t, "slurmctld"), "-D"))
	controller.AwaitLog("Running as primary controller")
	daemon := node.Start(t, inside(node.Tool(t, "slurmd"), "-D"))
	daemon.AwaitLog("slurmd started")

	result := h.Finish(inside(slices.Concat(asNobody, []string{
		"sbatch", "--parsable", "--job-name", "my train", "--ntasks=4", "--output", h.at("/work/output"), "--wrap", "srun " + h.rankProgram(),
	})...))
	id := strings.TrimSpace(result.Stdout)
	if result.Code != 0 || id == "" {
		t.Fatalf("sbatch gave %+v\n%s%s", result, controller.Log(), daemon.Log())
	}
	run := agent.RunOf("my_train." + id)
	write(t, h.at("/work/go"), "", 0o644)
	agent.AwaitEnd(run)
	if job := h.wantRankTwoFirst(id); job.Diagnosis.Cause != "quota" || *job.Size != 4 {
		t.Errorf("the cause is %s, in a job of %d", job.Diagnosis.Cause, *job.Size)
	}

	// A user who wants the verdict in the job's output puts exec around each task, and the policy still holds.
	h.Output("sh", "-c", "rm work/* && mkdir -m 777 own && cp $0 app", rig.Binary(t))
	h.Setenv("CUDAGUARD_STORE", h.at("/own"))
	h.Setenv("XDG_CACHE_HOME", h.at("/own"))
	srun := node.Start(t, inside(slices.Concat(asNobody, []string{"srun", "--job-name=my_train", "--ntasks=4", h.at("/app/cudaguard"), "exec", h.at("/app/rank")})...))
	id = agent.AwaitLog(`exec records.* name=my_train\.(\d+) `)[1]
	write(t, h.at("/work/go"), "", 0o644)
	_ = srun.Wait() // it fails, as its tasks do
	node.Contains(t, srun.Log(), "[quota,")
	h.wantRankTwoFirst(id)
}

func TestOpenMPIRecipe(t *testing.T) {
	h := newHost(t)
	h.Setenv("CUDAGUARD_DIR", t.TempDir())
	program := h.rankProgram()
	write(t, h.at("/work/go"), "", 0o644)
	result := h.Finish(h.isolate()(node.Tool(t, "mpirun"), "--allow-run-as-root", "--oversubscribe", "-n", "4",
		"--mca", "orte_abort_on_non_zero_status", "0", rig.Binary(t), "exec", program))
	node.Contains(t, result.Stderr, "[growth,")
	if job := h.wantRankTwoFirst(h.latestRun(h.Store).Run.ID); job.Diagnosis.Cause != "growth" {
		t.Errorf("the cause is %s", job.Diagnosis.Cause)
	}
}
