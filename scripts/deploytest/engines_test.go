//go:build cluster

package deploytest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/testdata/node"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

// podman returns a way to run Podman that keeps all its state in the host, and has /run to itself.
func (h *host) podman() func(args ...string) rig.Result {
	inside := h.isolate()
	spec := write(h.t, h.at("/etc/cdi/cudaguard.yaml"), h.moved("cdi/cudaguard.yaml", "hostPath: "), 0o644)
	h.Finish(inside("sh", "-ec", `mount -t tmpfs run /run; mount -t tmpfs shm /dev/shm; mkdir /run/cdi; cp "$0" /run/cdi`, spec))
	return func(args ...string) rig.Result {
		return h.Finish(inside(append([]string{
			node.Tool(h.t, "podman"), "--root", h.at("/podman"), "--storage-driver=vfs", "--events-backend=none",
			"--cgroup-manager=cgroupfs", "--runtime", node.Tool(h.t, "runc"),
		}, args...)...))
	}
}

// modestRun asks nothing of the machine: no network, a cgroup within the test's own, and low limits.
var modestRun = []string{
	"run", "--rm", "--read-only", "--network=none", "--cgroups=no-conmon", "--cgroup-parent=.", "--ulimit=nofile=1024", "--ulimit=nproc=1024",
}

// leakWith returns Podman's arguments for running leak.py, with some more flags and behind a wrapper.
func (h *host) leakWith(flags []string, wrapper ...string) []string {
	args := slices.Concat(modestRun, flags, []string{
		"--user", fmt.Sprint(user), "-v", "/usr:/usr:ro", "-v", h.at("/driver") + ":/driver", "-v", h.at("/app") + ":/app:ro",
	})
	for _, variable := range driverVariables {
		args = append(args, "-e", variable)
	}
	return slices.Concat(args, []string{"--rootfs", h.image()}, wrapper, []string{"python3", "/app/leak.py"})
}

func TestPodmanInjectsTheCDIDevice(t *testing.T) {
	h := newHost(t)
	agent := node.Serve(t, h.Machine)
	result := h.podman()(h.leakWith([]string{"--device", "cudaguard.local/guard=node", "-e", "CUDAGUARD_JOB=train", "-e", "CUDAGUARD_QUOTA=1GiB"})...)
	node.Contains(t, result.Stderr, "out of memory")
	run := agent.RunOf("train")
	agent.AwaitEnd(run)
	h.wantLeak(run)
}

// The base is this machine's glibc and nothing else.
func TestPodmanBuildsTheImage(t *testing.T) {
	h := newHost(t)
	podman := h.podman()
	libraries := regexp.MustCompile(`/\S+`).FindAllString(h.Output("ldd", rig.Binary(t)), -1)
	h.Output("tar", append([]string{"--create", "--dereference", "--file", h.at("/base.tar")}, append(libraries, "--no-recursion", "/usr/lib/")...)...)
	var result rig.Result
	for _, args := range [][]string{
		{"import", h.at("/base.tar"), "localhost/base"},
		{"build", "--pull=never", "--isolation=chroot", "--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024", "--build-arg=BASE=localhost/base",
			"-f", deployed("Containerfile"), "-t", "cudaguard", filepath.Dir(rig.Binary(t))},
		slices.Concat(modestRun, []string{"--pull=never", "localhost/cudaguard", "serve", "--help"}),
	} {
		if result = podman(args...); result.Code != 0 {
			t.Fatalf("podman %v gave %+v", args, result)
		}
	}
	node.Contains(t, result.Stdout, "guard every job on a node")
}

func TestPodmanRecipe(t *testing.T) {
	h := newHost(t)
	record := h.volume("/record")
	h.Output(rig.Binary(t), "shim", "-o", record)
	result := h.podman()(h.leakWith([]string{
		"-v", record + ":/cudaguard", "-e", "LD_PRELOAD=/cudaguard/libcudaguard.so", "-e", "CUDAGUARD_DIR=/cudaguard", "-e", "CUDAGUARD_QUOTA=1GiB",
	})...)
	node.Contains(t, result.Stderr, "refused by the job's quota", "cudaguard dump /cudaguard")
	node.Check(t, os.RemoveAll(h.at("/app")))
	h.wantLeak(record)
}

func TestPodmanWithExec(t *testing.T) {
	h := newHost(t)
	flags := []string{"-v", rig.Binary(t) + ":/cudaguard:ro", "-v", h.volume("/runs") + ":/runs", "-e", "CUDAGUARD_STORE=/runs"}
	node.Contains(t, h.podman()(h.leakWith(flags, "/cudaguard", "exec", "--quota", "1GiB")...).Stderr, "[quota,")
	h.wantLeak(h.latestRun(h.at("/runs")).Path)
}

func TestApptainerRecipe(t *testing.T) {
	h := newHost(t)
	record := t.TempDir()
	h.Output(rig.Binary(t), "shim", "-o", record)
	h.Setenv("HOME", h.Dir)
	result := h.Run(fromConda(t, "apptainer"), "exec", "--containall", "--no-privs", // as for a user
		"--bind", "/usr:/usr:ro,"+h.at("/driver")+":/driver,"+h.at("/app")+":/app:ro", "--env", strings.Join(driverVariables, ","),
		"--bind", record+":/cudaguard", "--env", "LD_PRELOAD=/cudaguard/libcudaguard.so,CUDAGUARD_DIR=/cudaguard,CUDAGUARD_QUOTA=1GiB",
		h.image("/driver", "/app", "/cudaguard"), "python3", "/app/leak.py")
	node.Contains(t, result.Stderr, "refused by the job's quota", "cudaguard dump /cudaguard")
	node.Check(t, os.RemoveAll(h.at("/app")))
	h.wantLeak(record)
}
