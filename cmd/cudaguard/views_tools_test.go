//go:build tools

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/testdata/node"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

// terminal is a program in a tmux of the test's own, at 80 by 24.
type terminal struct {
	t      *testing.T
	m      *rig.Machine
	socket string
}

func openTerminal(t *testing.T, m *rig.Machine, command string) terminal {
	m.Setenv("PATH", filepath.Dir(rig.Binary(t))+":"+os.Getenv("PATH"))
	m.Setenv("HOME", t.TempDir())
	m.Setenv("LANG", "C.UTF-8")
	folder, err := os.MkdirTemp("", "tmux") // a socket's name must be short
	node.Check(t, err)
	term := terminal{t, m, filepath.Join(folder, "socket")}
	term.tmux("-f", "/dev/null", "new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", command)
	t.Cleanup(func() {
		_ = exec.Command("tmux", "-S", term.socket, "kill-server").Run() // it has gone if the program has
		_ = os.RemoveAll(folder)
	})
	return term
}

func (term terminal) tmux(args ...string) string {
	term.t.Helper()
	return term.m.Output(node.Tool(term.t, "tmux"), append([]string{"-u", "-S", term.socket}, args...)...)
}

func (term terminal) press(keys ...string) { term.tmux(append([]string{"send-keys"}, keys...)...) }

func (term terminal) await(parts ...string) {
	term.t.Helper()
	node.Await(term.t, func() string {
		screen := term.tmux("capture-pane", "-p")
		for _, part := range parts {
			if !strings.Contains(screen, part) {
				return fmt.Sprintf("%q is not on the screen:\n%s", part, screen)
			}
		}
		return ""
	})
}

func TestTopOnATerminal(t *testing.T) {
	m := rig.New(t)
	job := node.Drive(t, m.Command(rig.Binary(t), "exec", "--quota", "1GiB", node.Program(t)))
	job.Expect("take 200", "ok")
	term := openTerminal(t, m, `before=$(stty -g); cudaguard top --interval 0.2s; echo "status $?"; [ "$before" = "$(stty -g)" ] && echo restored; cat`)
	term.await("1 job running", "500 MiB", "1.0 GiB", "q quit")
	term.press("Enter")
	term.await("Live set now", "job.c:")
	job.Expect("take 100", "ok")
	term.await("300 MiB allocated")
	term.press("Escape")
	term.await("1 job running")
	job.Ask("leak 16")
	term.await("0 jobs running", "OOM")
	term.press("Enter")
	term.await("[verdict]", "Cause:")
	term.press("q")
	term.await("status 0", "restored")
	m.Output(rig.Binary(t), "dump", "--verify")
}

func TestShellsComplete(t *testing.T) {
	m, _ := recordPair(t)
	files, _ := filepath.Glob(filepath.Join(m.Store, "*.db"))
	id := strings.TrimSuffix(filepath.Base(files[0]), ".db")
	for shell, load := range map[string]string{
		"bash --norc": "source <(cudaguard completion bash)",
		"zsh -f":      "autoload -U compinit; compinit -uD; source <(cudaguard completion zsh)",
		"fish -N":     "set fish_autosuggestion_enabled 0; cudaguard completion fish | source",
	} {
		t.Run(shell, func(t *testing.T) {
			node.Tool(t, strings.Fields(shell)[0])
			term := openTerminal(t, m, shell)
			term.press(load+"; printf 'is %s\\n' loaded", "Enter")
			term.await("is loaded")
			for typed, want := range map[string]string{
				"expo": "export", "dump " + id[:2]: "dump " + id, "check --base": "check --baseline", "dump --at=st": "dump --at=step:",
				"export --format pe": "--format perfetto", "diff ./ol": "diff ./old.db", "export --output=ol": "--output=old.db",
				"exec --quota 1g printen": "1g printenv", "exec cat ol": "cat old.db",
			} {
				term.press("C-u", "C-l", "cudaguard "+typed, "Tab")
				term.await(want)
			}
		})
	}
}

func TestPprofShowsTheTotalsOfDump(t *testing.T) {
	m, cudaguard := recordPair(t)
	m.Output(cudaguard, "export", "-o", "memory.pb.gz")
	var dumped struct {
		Devices []struct {
			Driver uint64 `json:"driver_bytes"`
		}
	}
	node.Check(t, json.Unmarshal([]byte(m.Output(cudaguard, "dump", "--json")), &dumped))
	for flags, want := range map[string][]string{
		"-top -lines -unit=B":                    {fmt.Sprintf("100%% of %dB total", dumped.Devices[0].Driver), "83886080B", "job.c:9"},
		"-top -sample_index=alloc_space -unit=B": {fmt.Sprintf("of %dB total", (64+40*10)<<20)},
		"-tags":                                  {"card: Total", "stream: Total", "job.c:9"},
	} {
		pprof := exec.Command("go", append(strings.Fields("tool pprof "+flags), filepath.Join(m.Dir, "memory.pb.gz"))...)
		var complaints strings.Builder
		pprof.Stderr = &complaints
		shown, err := pprof.Output()
		if err != nil || complaints.Len() > 0 {
			t.Fatalf("%s: %v\n%s", flags, err, &complaints)
		}
		node.Contains(t, string(shown), want...)
	}
}
