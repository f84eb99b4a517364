//go:build torch

package ranks

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/node"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

// serveAs starts a node's agent. Only root can give it a host name of its own.
func serveAs(t *testing.T, m *rig.Machine, host string) *node.Agent {
	if exec.Command("unshare", "--uts", "true").Run() != nil || os.Geteuid() != 0 {
		return node.Serve(t, m)
	}
	return node.StartAgent(t, m.Command("unshare", "--uts", "sh", "-c", `hostname "$0" && exec "$1" serve --listen 127.0.0.1:0`, host, rig.Binary(t)))
}

func TestTorchrunOnTwoNodes(t *testing.T) {
	shared := t.TempDir()
	address, port, err := net.SplitHostPort(node.FreeAddress(t))
	node.Check(t, err)
	var m *rig.Machine
	var launchers []*node.Daemon
	for i := range 2 {
		m = rig.New(t, 1024, 1024)
		m.Setenv("CUDAGUARD_STORE", shared)
		serveAs(t, m, fmt.Sprint("node", i))
		launchers = append(launchers, node.Start(t, node.Preloaded(t, m, []string{"GLOO_SOCKET_IFNAME=lo", "CUDAGUARD_CONTROLLED=1"},
			rig.Python(t), "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2", fmt.Sprint("--node-rank=", i),
			"--master-addr="+address, "--master-port="+port, "--rdzv-id=nightly",
			filepath.Join(rig.Root(), "testdata", "node", "programs", "ranks.py"), "2")))
	}
	for _, launcher := range launchers {
		if launcher.Wait() == nil {
			t.Fatalf("a launcher ended well:\n%s", launcher.Log())
		}
	}
	var runs []store.Listed
	node.Await(t, func() string {
		if runs, _ = store.List(shared); len(runs) != 2 || slices.ContainsFunc(runs, func(run store.Listed) bool { return run.Run.Ended.IsZero() }) {
			return fmt.Sprintf("there are not two finished runs: %v\n%s", runs, launchers[1].Log())
		}
		return ""
	})
	for _, run := range runs {
		m.Output(rig.Binary(t), "dump", "--verify", run.Path)
	}

	var j Job
	node.Check(t, json.Unmarshal([]byte(m.Output(rig.Binary(t), "dump", "--job", "nightly", "--json")), &j))
	page := m.Output(rig.Binary(t), "dump", "--job", "nightly")
	t.Log(page)
	if len(j.Ranks) != 4 || *j.Ranks[0].Rank != 2 || j.Ranks[0].Outcome != OutOfMemory || j.Diagnosis.Cause != "growth" {
		t.Fatalf("rank 2 is not first, of four, with growth:\n%s", launchers[1].Log())
	}
	if first := j.Differences[0]; first.Kind != "site" || *first.Line != 23 || *first.OthersBytes != 0 {
		t.Errorf("the first difference is %+v", first)
	}
	node.Contains(t, page, "Job nightly: 4 ranks", "Rank 2 on", "failed first: it ran out of memory in step")
}
