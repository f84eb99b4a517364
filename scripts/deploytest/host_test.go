//go:build tools || cluster

package deploytest

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/node"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

// user is who the jobs run as.
const user = 61001

// deployed returns the path of a file in deploy/.
func deployed(name string) string { return filepath.Join(rig.Root(), "deploy", name) }

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	node.Check(t, err)
	return string(content)
}

// write makes a file and the folders above it. The mode is exact.
func write(t *testing.T, path, content string, mode os.FileMode) string {
	t.Helper()
	node.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	node.Check(t, os.WriteFile(path, []byte(content), mode))
	node.Check(t, os.Chmod(path, mode))
	return path
}

// A host is a machine of one card whose files every user can reach. Its Dir stands for the root of a node
// that is set up as deploy/ has it, and also holds /driver, and the jobs' programs in /app.
type host struct {
	*rig.Machine
	t *testing.T
}

func newHost(t *testing.T) *host {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("only root can run jobs as other users")
	}
	h := &host{rig.New(t, 4096), t}
	h.Dir = node.Share(t)
	h.Segments, h.Store = h.at("/run/cudaguard/jobs"), h.at("/var/lib/cudaguard/runs")
	for _, folder := range []string{"/app", "/run/cudaguard", "/var/lib/cudaguard/lib", "/var/lib/cudaguard/runs"} {
		node.Check(t, os.MkdirAll(h.at(folder), 0o755))
	}
	h.Output("cp", "-R", rig.Sim(t).Lib, h.at("/driver"))
	programs := filepath.Join(rig.Root(), "testdata", "node", "programs")
	h.Output("cp", node.Program(t), filepath.Join(programs, "leak.py"), h.at("/app"))
	h.Output(rig.Binary(t), "shim", "-o", h.at("/var/lib/cudaguard/lib/libcudaguard.so"))
	h.Output("chmod", "-R", "a+rX", h.Dir)
	h.Setenv("LD_LIBRARY_PATH", h.at("/driver"))
	h.Setenv("SIMGPU_STATE", write(t, h.at("/driver/state"), "", 0o666))
	h.Setenv("CUDAGUARD_STORE", h.Store)
	h.Unsetenv("CUDAGUARD_DIR")
	return h
}

func (h *host) at(path string) string { return filepath.Join(h.Dir, path) }

// moved returns a file of deploy/ with the node's paths made this host's. prefix is what comes before each.
func (h *host) moved(name, prefix string) string {
	return strings.NewReplacer(prefix+"/var/lib/", prefix+h.at("/var/lib")+"/", prefix+"/run/", prefix+h.at("/run")+"/").Replace(read(h.t, deployed(name)))
}

// volume returns a new folder that belongs to the jobs' user.
func (h *host) volume(path string) string {
	node.Check(h.t, os.MkdirAll(h.at(path), 0o755))
	node.Check(h.t, os.Chown(h.at(path), user, user))
	return h.at(path)
}

// image returns a root folder that is empty until the machine's /usr is mounted in it.
func (h *host) image(mountPoints ...string) string {
	root := h.at("/image")
	for _, folder := range append(mountPoints, "/usr", "/etc", "/proc", "/sys", "/dev", "/tmp") {
		node.Check(h.t, os.MkdirAll(root+folder, 0o755))
	}
	for _, link := range []string{"bin", "lib", "lib64"} {
		_ = os.Symlink("usr/"+link, filepath.Join(root, link)) // an earlier container may have had the image
	}
	return root
}

// driverVariables give a container that mounts /driver the host's card.
var driverVariables = []string{"LD_LIBRARY_PATH=/driver", "SIMGPU_STATE=/driver/state", "SIMGPU_MIB=4096"}

type frame struct {
	File, Function string
	Line           int
}

// dumped is the part of `dump --json` that these tests read.
type dumped struct {
	Diagnosis struct {
		Cause string
		Sites []frame
	}
	Devices []struct {
		Driver   uint64 `json:"driver_bytes"`
		Overhead uint64 `json:"overhead_bytes"`
		Others   uint64 `json:"other_processes_bytes"`
		Quota    uint64 `json:"quota_bytes"`
	}
	Live []struct {
		PID   int
		Stack []frame
	}
}

func (h *host) dump(args ...string) (d dumped) {
	h.t.Helper()
	node.Check(h.t, json.Unmarshal([]byte(h.Output(rig.Binary(h.t), append([]string{"dump", "--json", "--verify"}, args...)...)), &d))
	return d
}

func (h *host) latestRun(dir string) store.Listed {
	h.t.Helper()
	runs, err := store.List(dir)
	if err != nil || len(runs) == 0 {
		h.t.Fatalf("%s has no run: %v", dir, err)
	}
	return runs[0]
}

// wantLeak checks the record of leak.py under a quota of 1 GiB, which leaves room for 45 of its blocks.
func (h *host) wantLeak(run string) {
	h.t.Helper()
	d := h.dump(run)
	kept := 0
	for _, block := range d.Live {
		for _, call := range block.Stack {
			if call == (frame{"/app/leak.py", "<module>", 19}) {
				kept++
			}
		}
	}
	card := d.Devices[0]
	if d.Diagnosis.Cause != "quota" || card.Quota != rig.GiB || card.Overhead != rig.ContextBytes || card.Driver != 724*rig.MiB || kept != 45 {
		h.t.Errorf("the cause is %s, the card %+v, and %d blocks are from the leak's line", cmp.Or(d.Diagnosis.Cause, "missing"), card, kept)
	}
}
