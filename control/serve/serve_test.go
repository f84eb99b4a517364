package serve

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/cudaguard/cudaguard/cgo"
	"github.com/cudaguard/cudaguard/testdata/node"
	"github.com/cudaguard/cudaguard/testdata/rig"
	"github.com/cudaguard/cudaguard/testdata/synth"
)

// dumped is the part of `dump --json` that these tests read.
type dumped struct {
	Run struct {
		ExitCode   *int `json:"exit_code"`
		Events     int
		LostEvents int `json:"lost_events"`
	}
	Diagnosis struct{ Cause string }
	Devices   []struct {
		DriverBytes int `json:"driver_bytes"`
		Streams     []struct{ Allocations int }
	}
}

func dump(t *testing.T, m *rig.Machine, args ...string) (d dumped) {
	t.Helper()
	node.Check(t, json.Unmarshal([]byte(m.Output(rig.Binary(t), append([]string{"dump", "--json", "--verify"}, args...)...)), &d))
	return d
}

func (d dumped) allocations() (count int) {
	for _, device := range d.Devices {
		for _, stream := range device.Streams {
			count += stream.Allocations
		}
	}
	return count
}

func segmentsIn(t *testing.T, dir string) []string {
	t.Helper()
	paths, err := cgo.Segments(dir)
	node.Check(t, err)
	return paths
}

func TestJobsAreRecordedAndMeasured(t *testing.T) {
	t.Parallel()
	m := rig.New(t, 4096)
	m.Setenv("SIMGPU_NVML_PID_OFFSET", "5000000") // as in containers, no pid is NVML's
	agent := node.Serve(t, m)
	first := node.StartJob(t, m, "CUDAGUARD_JOB=pair", "CUDAGUARD_QUOTA=1GiB", "CUDAGUARD_POD=web-0", "CUDAGUARD_NAMESPACE=shop")
	first.Expect("take 100", "ok")
	second := node.StartJob(t, m, "CUDAGUARD_JOB=pair", "CUDAGUARD_QUOTA=1GiB")
	second.Expect("take 50", "ok")
	stranger := node.Drive(t, m.Command(node.Program(t)))
	stranger.Expect("take 20", "ok")

	agent.AwaitSum(750*rig.MiB, "cudaguard_job_usage_bytes", `name="pair"`, `job_pod="web-0"`, `job_namespace="shop"`, m.Cards()[0].UUID)
	agent.AwaitSum(150*rig.MiB, "cudaguard_job_in_use_bytes")
	agent.AwaitSum(rig.GiB, "cudaguard_job_quota_bytes")
	agent.AwaitSum(1070*rig.MiB, "cudaguard_card_used_bytes")
	agent.AwaitSum(1, "cudaguard_card_unguarded_processes")
	agent.AwaitSum(320*rig.MiB, "cudaguard_card_unguarded_bytes")
	agent.AwaitSum(1, "cudaguard_jobs")
	run := agent.RunOf("pair")
	if held := dump(t, m, run).Devices[0].DriverBytes; held != 150*rig.MiB {
		t.Errorf("while it runs, its dump holds %d bytes", held)
	}

	second.Expect("need 500", "")
	first.End()
	agent.AwaitSum(1, "cudaguard_failures_total", `cause="quota"`)
	agent.AwaitSum(1, "cudaguard_job_failed", `cause="quota"`, run)
	agent.AwaitSum(1, "cudaguard_refusals_total")
	agent.AwaitSum(750*rig.MiB, "cudaguard_job_peak_bytes")
	agent.AwaitSum(0, "cudaguard_jobs")
	if _, series := agent.Sum("cudaguard_job_usage_bytes"); series != 0 {
		t.Error("a job that has ended still has a usage")
	}
	if cause := dump(t, m, run).Diagnosis.Cause; cause != "quota" {
		t.Errorf("the stored run's cause is %q", cause)
	}
	if left := segmentsIn(t, m.Segments); len(left) > 0 {
		t.Errorf("segments are left: %v", left)
	}
}

func TestEventsThatARingOverwroteAreCounted(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	job := node.StartJob(t, m, "CUDAGUARD_JOB=busy", "CUDAGUARD_RING_SIZE=1MiB")
	job.Expect("take 10", "ok")
	job.Expect("churn 20000", "ok")
	agent := node.Serve(t, m)
	agent.AwaitSum(10*rig.MiB, "cudaguard_job_in_use_bytes")
	lost := dump(t, m, agent.RunOf("busy")).Run.LostEvents
	if lost < 20000 {
		t.Fatalf("only %d events were lost", lost)
	}
	agent.AwaitSum(float64(lost), "cudaguard_lost_events_total")
	agent.AwaitSum(float64(lost), "cudaguard_job_lost_events_total")
}

func TestBadSegmentsHarmNoOtherJob(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	healthy, spoiled := node.StartJob(t, m, "CUDAGUARD_JOB=healthy"), node.StartJob(t, m, "CUDAGUARD_JOB=spoiled")
	spoiled.Expect("take 1", "ok")
	spoiledPath := segmentsIn(t, m.Segments)[0]
	whole, err := os.ReadFile(spoiledPath)
	node.Check(t, err)
	healthy.Expect("take 10", "ok")

	at := func(name string) string { return filepath.Join(m.Segments, name+".seg") }
	precious := filepath.Join(m.Dir, "precious")
	node.Check(t, os.WriteFile(precious, whole, 0o600))
	node.Check(t, os.Symlink(precious, at("link")))
	node.Check(t, os.WriteFile(at("noise"), []byte(strings.Repeat("noise", 9999)), 0o600))
	node.Check(t, os.WriteFile(at("short"), whole[:200], 0o600))
	node.Check(t, os.WriteFile(at("empty"), nil, 0o600))
	node.Check(t, os.WriteFile(at("huge"), whole, 0o600))
	node.Check(t, os.Truncate(at("huge"), 100*rig.GiB))
	node.Check(t, syscall.Mkfifo(at("pipe"), 0o600))

	agent := node.Serve(t, m)
	agent.AwaitSum(6, "cudaguard_segments_set_aside_total")
	for name, reason := range map[string]string{
		"link": "symbolic link", "noise": "damaged", "short": "cut short", "empty": "no header", "huge": "larger than any", "pipe": "not a plain file",
	} {
		agent.AwaitLog(`set a segment aside.*` + name + `\.seg: .*` + reason)
		_, err := os.Lstat(at(name) + ".bad")
		node.Check(t, err)
	}
	if info, err := os.Stat(precious); err != nil || info.Size() != int64(len(whole)) {
		t.Errorf("the link's target was touched: %v", err)
	}

	agent.AwaitSum(rig.MiB, "cudaguard_job_in_use_bytes", `name="spoiled"`)
	node.Check(t, os.Truncate(spoiledPath, 10))
	agent.AwaitLog(`cannot be trusted.*run=` + agent.RunOf("spoiled"))
	healthy.Expect("take 10", "ok")
	healthy.End()
	agent.AwaitEnd(agent.RunOf("healthy"))
	if d := dump(t, m, agent.RunOf("healthy")); d.Devices[0].DriverBytes != 20*rig.MiB || d.Diagnosis.Cause != "none" {
		t.Errorf("the healthy job's run is %+v", d)
	}
}

func TestStoreThatFailsForAWhile(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	agent := node.Serve(t, m, "--policy", writePolicy(t, m, "rules: [{quota: 1GiB}]"))
	node.Check(t, os.Remove(m.Store))
	node.Check(t, os.WriteFile(m.Store, nil, 0o600))
	job := node.StartJob(t, m, "CUDAGUARD_JOB=patient")
	job.Expect("churn 100", "ok")
	job.AwaitSize(1024)
	agent.AwaitSum(1, "cudaguard_jobs_unrecorded")
	job.End()

	node.Check(t, os.Remove(m.Store))
	run := agent.RunOf("patient")
	agent.AwaitEnd(run)
	agent.AwaitSum(0, "cudaguard_jobs_unrecorded")
	if got := dump(t, m, run, "--at", "end").allocations(); got != 100 {
		t.Errorf("the run has %d allocations", got)
	}
}

func TestPodsHaveFoldersOfTheirOwn(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	agent := node.Serve(t, m)
	node.Check(t, os.RemoveAll(m.Segments)) // and serve makes it again
	for _, folder := range []string{"pod-a", "pod-b", "other"} {
		job := node.StartJob(t, m, "CUDAGUARD_JOB=train", "CUDAGUARD_POD="+folder, "CUDAGUARD_DIR="+filepath.Join(m.Segments, folder))
		job.Expect("take 8", "ok")
	}
	agent.AwaitSum(8*rig.MiB, "cudaguard_job_in_use_bytes", `job_pod="pod-a"`)
	agent.AwaitSum(8*rig.MiB, "cudaguard_job_in_use_bytes", `job_pod="pod-b"`)
	agent.AwaitSum(3*308*rig.MiB, "cudaguard_card_used_bytes")
	agent.AwaitSum(1, "cudaguard_card_unguarded_processes")
}

func TestHTTPOnlyReads(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Unsetenv("LD_LIBRARY_PATH")
	agent := node.Serve(t, m)
	agent.AwaitSum(0, "cudaguard_nvml_up")
	if status, body := node.Get(agent.URL + "/healthz"); status != http.StatusOK || body != "ok\n" {
		t.Errorf("/healthz gave %d %q", status, body)
	}
	for _, route := range []string{"/", "/metrics", "/healthz"} {
		response, err := http.Post(agent.URL+route, "text/plain", nil)
		node.Check(t, err)
		node.Check(t, response.Body.Close())
		if response.StatusCode != http.StatusMethodNotAllowed {
			t.Errorf("POST %s gave %d", route, response.StatusCode)
		}
	}
	node.Contains(t, m.Output(rig.Binary(t), "serve", "--help"), `(default: "127.0.0.1:`)
}

func TestAJobsNameStaysText(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	agent := node.Serve(t, m)
	node.StartJob(t, m, "CUDAGUARD_JOB=a\"} 1\n\x1b[2J\xff"+strings.Repeat("é", 5000)).Expect("take 1", "ok")
	agent.AwaitSum(rig.MiB, "cudaguard_job_in_use_bytes", `name="a\"} 1\n`)
	if log := agent.Log(); strings.Contains(log, "\x1b") || len(log) > 2000 || strings.Count(agent.Metrics(), "é") > 1000 {
		t.Errorf("the name is not escaped and cut short:\n%s", log)
	}
}

func TestRefusalsToStart(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	address := strings.TrimPrefix(node.Serve(t, m).URL, "http://")
	file := writePolicy(t, m, "rules:\n- quota: 8 gigs\n")
	for want, flags := range map[string][]string{
		"another `cudaguard serve` has": {"--dir", m.Segments},
		"address already in use":        {"--listen", address},
		"needs --dir":                   {"--dir", ""},
		"it is not a folder":            {"--dir", file},
		"cannot keep runs in":           {"--store", file},
		"line 2: quota:":                {"--policy", file},
		"no such file":                  {"--policy", "absent.yaml"},
		"--policy is empty":             {"--policy", ""},
		"--max-store-size:":             {"--max-store-size", "lots"},
	} {
		result := m.Run(rig.Binary(t), append([]string{"serve", "--dir", t.TempDir(), "--listen", "0"}, flags...)...)
		if result.Code == 0 || strings.Count(result.Stderr, "\n") != 1 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%v gave status %d and %q", flags, result.Code, result.Stderr)
		}
	}
}

func TestTheStoreIsKeptWithinItsBound(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	died, healthy := synth.Training{Events: 1, OOM: true}.Record(t, m.Store), synth.Training{Events: 1}.Record(t, m.Store)
	node.Check(t, os.Truncate(healthy, 2*rig.MiB))
	node.Serve(t, m, "--max-store-size", "1MiB").AwaitLog("removed a run")
	if runs, _ := filepath.Glob(filepath.Join(m.Store, "*.db")); len(runs) != 1 || runs[0] != died {
		t.Errorf("the store has %v, not %s", runs, died)
	}
}
