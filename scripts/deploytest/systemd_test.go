//go:build tools

package deploytest

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/testdata/node"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

func TestSystemdVerifiesTheUnit(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	unit := strings.ReplaceAll(read(t, deployed("systemd/cudaguard.service")), "/usr/bin/cudaguard", rig.Binary(t))
	result := m.Run(node.Tool(t, "systemd-analyze"), "verify", write(t, filepath.Join(m.Dir, "cudaguard.service"), unit, 0o644))
	// An unknown key is only a warning. Those about the machine's own units are not ours.
	if result.Code != 0 || strings.Contains(result.Stdout+result.Stderr, "cudaguard.service") {
		t.Errorf("systemd-analyze gave %+v", result)
	}
}

func TestTheUnitsCommandsRun(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	write(t, h.at("/etc/cudaguard/policy.yaml"), read(t, deployed("policy.yaml")), 0o644)
	unit := strings.NewReplacer("/usr/bin/cudaguard", rig.Binary(t), " /etc/", " "+h.at("/etc")+"/", "$OPTIONS", "--listen 127.0.0.1:0").
		Replace(h.moved("systemd/cudaguard.service", " "))
	command := func(key string) []string {
		return strings.Fields(regexp.MustCompile(key + `=(.*)`).FindStringSubmatch(unit)[1])
	}
	before, start := command("ExecStartPre"), command("ExecStart")
	h.Output(before[0], before[1:]...)
	node.StartAgent(t, h.Command(start[0], start[1:]...))
	node.StartJob(t, h.Machine, "CUDAGUARD_DIR="+h.Segments, "CUDAGUARD_JOB=sweep-1", "SIMGPU_MIB=16384", "SIMGPU_STATE="+h.at("/large")).AwaitSize(8192)
}
