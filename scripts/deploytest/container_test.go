//go:build tools

package deploytest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/node"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

func TestPreloadAloneInAContainer(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	record := h.volume("/record")
	c := &container{
		args:    []string{"python3", "/app/leak.py"},
		env:     []string{"LD_PRELOAD=/opt/cudaguard/libcudaguard.so", "CUDAGUARD_DIR=/record", "CUDAGUARD_QUOTA=1GiB"},
		volumes: []string{h.at("/app") + ":/app:ro", h.at("/var/lib/cudaguard/lib") + ":/opt/cudaguard:ro", record + ":/record"},
	}
	result := h.Finish(h.runc(c))
	node.Contains(t, result.Stderr, "cudaguard: out of memory: a request for 16.0 MiB", "quota", "cudaguard dump /record")
	if peak := h.Cards()[0].Peak; result.Code != 1 || peak != rig.GiB {
		t.Errorf("the job exited with %d, and the card's peak was %d", result.Code, peak)
	}

	for _, files := range []string{h.at("/app"), h.at("/image"), h.at("/driver"), h.at("/var/lib/cudaguard/lib")} {
		node.Check(t, os.RemoveAll(files))
	}
	h.wantLeak(record)
	if pid := h.dump(record).Live[0].PID; pid != 1 {
		t.Errorf("the job's pid was %d in its container", pid)
	}
	node.Contains(t, h.Output(rig.Binary(t), "dump", record), "leak.py:", "No controller watched this job")
}

func TestAQuotaHoldsWithNoVolumeToRecordIn(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	result := h.Finish(h.runc(&container{
		args:    []string{"sh", "-c", "/app/job 'need 300' </dev/null && /app/job 'need 800'"},
		env:     []string{"LD_PRELOAD=/opt/cudaguard/libcudaguard.so", "CUDAGUARD_DIR=/record", "CUDAGUARD_QUOTA=1GiB"},
		volumes: []string{h.at("/app") + ":/app:ro", h.at("/var/lib/cudaguard/lib") + ":/opt/cudaguard:ro"},
	}))
	node.Contains(t, result.Stderr, "cannot use CUDAGUARD_DIR=/record", "a request for 800", fmt.Sprint("/dev/shm/cudaguard-", user))
	if result.Code != 1 || result.Stdout != "ok\n" {
		t.Errorf("the job gave %+v", result)
	}
}

// underExec returns a container whose first process is `cudaguard exec`.
func (h *host) underExec(args ...string) *container {
	return &container{
		args: append([]string{"/opt/bin/cudaguard", "exec"}, args...),
		env:  []string{"CUDAGUARD_STORE=/runs"},
		volumes: []string{
			h.at("/app") + ":/app:ro", rig.Binary(h.t) + ":/opt/bin/cudaguard:ro", h.volume("/runs") + ":/runs",
			write(h.t, h.at("/termination-log"), "", 0o666) + ":/dev/termination-log",
		},
	}
}

func TestExecAsTheFirstProcessGivesTheVerdict(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	result := h.Finish(h.runc(h.underExec("--quota", "1GiB", "python3", "/app/leak.py")))
	node.Contains(t, result.Stderr, "[quota,", "leak.py:")
	node.Contains(t, read(t, h.at("/termination-log")), "cudaguard: ", "quota")
	if result.Code != 1 {
		t.Errorf("the container exited with %d", result.Code)
	}
	h.Setenv("CUDAGUARD_STORE", h.at("/runs"))
	h.wantLeak(h.latestRun(h.at("/runs")).Path)
}

func TestExecAsTheFirstProcessReapsAndForwards(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	c := h.underExec("sh", "-c", "(true &); (true &); exec /app/job")
	job := node.Drive(t, h.runc(c))
	job.Expect("take 10", "ok")
	first := fmt.Sprint(h.pidOf(c))
	node.Await(t, func() string {
		if children := h.Output("ps", "-o", "stat,comm", "--ppid", first); strings.Contains(children, " sh") {
			return "orphans are left:\n" + children
		}
		return ""
	})

	h.Finish(h.runcCommand(c, "kill", c.id, "TERM"))
	_ = job.Wait() // with its input still open, only the signal ends it
	if code := job.End(); code != 128+int(syscall.SIGTERM) {
		t.Errorf("the container exited with %d", code)
	}
	run := h.latestRun(h.at("/runs"))
	if held := h.dump(run.Path).Devices[0].Driver; held != 10*rig.MiB || run.Run.Ended.IsZero() {
		t.Errorf("the run holds %d bytes, and ended at %v", held, run.Run.Ended)
	}
}

// capabilitiesIn returns those that a file of deploy/ grants, by the pattern of their list.
func capabilitiesIn(t *testing.T, name, list string) (names []string) {
	words := regexp.MustCompile(list).FindStringSubmatch(read(t, deployed(name)))[1]
	for _, word := range regexp.MustCompile(`\w+`).FindAllString(words, -1) {
		names = append(names, "CAP_"+strings.TrimPrefix(word, "CAP_"))
	}
	return names
}

// The controller runs as the DaemonSet has it. One job comes by the CDI spec, and one as the example pod does.
func TestServeAdoptsContainers(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	capabilities := capabilitiesIn(t, "kubernetes/daemonset.yaml", `add: \[(.*)\]`)
	if unit := capabilitiesIn(t, "systemd/cudaguard.service", `CapabilityBoundingSet=(.*)`); !slices.Equal(unit, capabilities) {
		t.Errorf("the unit grants %v, and the DaemonSet %v", unit, capabilities)
	}
	policy := write(t, h.at("/etc/cudaguard/policy.yaml"), "rules: []", 0o644)
	agent := node.StartAgent(t, h.runc(&container{
		args: []string{"/opt/bin/cudaguard", "serve", "--dir=/run/cudaguard/jobs", "--policy=/etc/cudaguard/policy.yaml", "--listen=[127.0.0.1]:0"},
		env:  []string{"CUDAGUARD_STORE=/runs"},
		volumes: []string{
			rig.Binary(t) + ":/opt/bin/cudaguard:ro", h.at("/run/cudaguard") + ":/run/cudaguard", h.Store + ":/runs",
			filepath.Dir(policy) + ":/etc/cudaguard:ro", h.volume("/scratch") + ":/tmp",
		},
		capabilities: capabilities,
	}))

	// Neither job's program is at this path on the host.
	app := h.at("/app") + ":/app:ro"
	plain := &container{args: []string{"/app/job"}, env: []string{"CUDAGUARD_JOB=train"}, volumes: []string{app}, cdi: true}
	podFolder := filepath.Join(h.Segments, "pod-1f2e")
	h.Output("mkdir", "-m", "1777", podFolder)
	pod := &container{
		args: []string{"/app/job"},
		env: []string{"LD_PRELOAD=/opt/cudaguard/libcudaguard.so", "CUDAGUARD_DIR=/run/cudaguard/jobs", "CUDAGUARD_CONTROLLED=1",
			"CUDAGUARD_JOB=web", "CUDAGUARD_POD=web-0"},
		volumes: []string{app, h.at("/var/lib/cudaguard/lib") + ":/opt/cudaguard:ro", podFolder + ":/run/cudaguard/jobs"},
	}
	trainer, web := node.Drive(t, h.runc(plain)), node.Drive(t, h.runc(pod))
	write(t, policy, fmt.Sprintf("rules: [{container: '%s', quota: 1GiB}, {pod: web-*, quota: 2GiB}]", plain.id[:12]), 0o644)
	trainer.AwaitSize(1024)
	web.AwaitSize(2048)
	trainer.Expect("take 100", "ok")
	web.Expect("take 200", "ok")
	agent.AwaitSum(900*rig.MiB, "cudaguard_job_usage_bytes", fmt.Sprintf(`user="%d"`, user))
	agent.AwaitSum(900*rig.MiB, "cudaguard_card_used_bytes")
	agent.AwaitSum(0, "cudaguard_card_unguarded_processes")

	run, hostPID := agent.RunOf("train"), h.pidOf(plain)
	trainer.Expect("leak 16", "")
	agent.AwaitEnd(run)
	agent.AwaitSum(1, "cudaguard_failures_total", `cause="quota"`)
	header, err := store.ReadHeader(store.Path(h.Store, run))
	node.Check(t, err)
	if process := header.Run.Processes[0]; process.PID != 1 || process.HostPID != hostPID {
		t.Errorf("pid %d is mapped to %d, not 1 to %d", process.PID, process.HostPID, hostPID)
	}
	d := h.dump(run)
	if sites := d.Diagnosis.Sites; len(sites) == 0 || filepath.Base(sites[0].File) != "job.c" || d.Devices[0].Others != 500*rig.MiB {
		t.Errorf("the sites are %v, and the card %+v", sites, d.Devices[0])
	}
	node.Contains(t, h.Output("stat", "-c", "%u %a", store.Path(h.Store, run)), fmt.Sprint(user, " 600"))
}
