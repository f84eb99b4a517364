//go:build cluster

package deploytest

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/cudaguard/cudaguard/testdata/node"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

// fromConda returns a program that scripts/install-cluster.sh has installed.
func fromConda(t *testing.T, name string) string {
	return filepath.Join(rig.Installed(t, "install-cluster.sh"), "bin", name)
}

// isolate returns a way to run commands on a network that has only loopback, and among pids that all end
// with the test. Slurm and Open MPI listen on every address that they have.
func (h *host) isolate() (command func(args ...string) *exec.Cmd) {
	holder := h.Command("sh", "-ec", "mount --make-rprivate /; mount -t proc proc /proc; hostname localhost; ip link set lo up; echo ready; exec cat")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWNS | syscall.CLONE_NEWUTS}
	node.Tool(h.t, "ip")
	h.Start(holder)
	return func(args ...string) *exec.Cmd {
		return h.Command("nsenter", append([]string{"--target", fmt.Sprint(holder.Process.Pid), "--net", "--pid", "--mount", "--uts", "--wd=" + h.Dir}, args...)...)
	}
}
