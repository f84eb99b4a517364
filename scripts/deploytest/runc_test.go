//go:build tools

package deploytest

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cudaguard/cudaguard/testdata/node"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

// A container has a read-only root, no network, and namespaces of its own for pids, mounts and its name.
type container struct {
	args, env []string
	volumes   []string // HOST:CONTAINER, or HOST:CONTAINER:ro
	cdi       bool     // it asks for the device in deploy/cdi

	// A controller's container is root with these capabilities, and has the host's pids, network and name.
	capabilities []string

	id, bundle string
}

type object = map[string]any

// runc returns the command that runs a container.
func (h *host) runc(c *container) *exec.Cmd {
	h.t.Helper()
	id := make([]byte, 32)
	_, _ = rand.Read(id) // it never fails
	c.id, c.bundle = fmt.Sprintf("%x", id), h.t.TempDir()
	config, err := json.Marshal(h.configOf(c))
	node.Check(h.t, err)
	if c.cdi {
		config = h.injectCDI(config)
	}
	write(h.t, filepath.Join(c.bundle, "config.json"), string(config), 0o600)
	h.t.Cleanup(func() { h.Finish(h.runcCommand(c, "delete", "--force", c.id)) })
	return h.runcCommand(c, "run", "--bundle", c.bundle, "--pid-file", filepath.Join(c.bundle, "pid"), c.id)
}

func (h *host) runcCommand(c *container, args ...string) *exec.Cmd {
	return h.Command(node.Tool(h.t, "runc"), append([]string{"--root", filepath.Join(c.bundle, "state")}, args...)...)
}

// pidOf returns the pid that a running container's first process has here.
func (h *host) pidOf(c *container) (pid int) {
	node.Await(h.t, func() string {
		var err error
		if pid, err = strconv.Atoi(h.Run("cat", filepath.Join(c.bundle, "pid")).Stdout); err != nil {
			return "runc has written no pid"
		}
		return ""
	})
	return pid
}

func (h *host) configOf(c *container) object {
	mounts := []object{
		{"destination": "/proc", "type": "proc", "source": "proc"},
		{"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": []string{"nosuid", "mode=755"}},
		{"destination": "/dev/shm", "type": "tmpfs", "source": "shm", "options": []string{"nosuid", "nodev", "noexec", "mode=1777", "size=65536k"}},
	}
	for _, volume := range append([]string{"/usr:/usr:ro", "/proc:/host-proc:ro", h.at("/driver") + ":/driver"}, c.volumes...) {
		parts := strings.Split(volume, ":")
		mounts = append(mounts, object{"source": parts[0], "destination": parts[1], "type": "bind", "options": append(parts[2:], "rbind")})
	}
	process := object{
		"args": c.args, "cwd": "/", "noNewPrivileges": true,
		"env": slices.Concat(driverVariables, []string{"PATH=/usr/bin", "SIMGPU_HOST_PROC=/host-proc"}, c.env),
	}
	namespaces := []object{{"type": "mount"}, {"type": "ipc"}}
	config := object{"ociVersion": "1.0.2", "root": object{"path": h.image(), "readonly": true}, "process": process, "mounts": mounts}
	if c.capabilities == nil {
		namespaces = append(namespaces, object{"type": "pid"}, object{"type": "network"}, object{"type": "uts"})
		config["hostname"], process["user"] = c.id[:12], object{"uid": user, "gid": user}
	}
	process["capabilities"] = object{"bounding": c.capabilities, "effective": c.capabilities, "permitted": c.capabilities}
	config["linux"] = object{"namespaces": namespaces}
	return config
}

// injectCDI has the CDI library validate deploy/cdi, and edit a configuration by it.
func (h *host) injectCDI(config []byte) []byte {
	h.t.Helper()
	specs := filepath.Dir(write(h.t, h.at("/etc/cdi/cudaguard.yaml"), h.moved("cdi/cudaguard.yaml", "hostPath: "), 0o644))
	cmd := exec.Command("go", "run", "-C", filepath.Join(rig.Root(), "scripts", "checkcdi"), ".", specs, "cudaguard.local/guard=node")
	cmd.Stdin = strings.NewReader(string(config))
	result := h.Finish(cmd)
	if result.Code != 0 {
		h.t.Fatal(result.Stderr)
	}
	return []byte(result.Stdout)
}
