package launch

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cudaguard/cudaguard/control/collect"
	"github.com/cudaguard/cudaguard/testdata/puppet"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

func TestAKilledJobLeavesItsExactLiveSet(t *testing.T) {
	m := newMachine(t)
	p := m.start()
	p.Do("keep 100", "churn 3000")
	want := p.Live()
	if now := m.dump(); now.Moment.Kind != "now" {
		t.Errorf("a running job is shown at %q", now.Moment.Kind)
	} else {
		now.wantDriverBlocks(t, want)
	}
	p.Kill()
	status := p.Wait()
	end := m.dump("--at", "end")
	end.wantDriverBlocks(t, want)
	if status.Signal() != syscall.SIGKILL || end.Run.Signal != "SIGKILL" || end.Diagnosis.Cause != "none" {
		t.Errorf("the command ended with %#x, and the dump says %+v, %+v", status, end.Run, end.Diagnosis)
	}
}

func TestSoakTheJobAndItsRecordOutliveTheController(t *testing.T) {
	t.Parallel()
	for round := range rig.Rounds(4) {
		t.Run(fmt.Sprint("round ", round), func(t *testing.T) {
			m := newMachine(t)
			m.Setenv("CUDAGUARD_RING_SIZE", "1MiB")
			random := rand.New(rand.NewPCG(uint64(round), 0))
			p := m.start("--quota", "1GiB")
			p.Do("keep 100")
			for range random.IntN(4) {
				p.Do(fmt.Sprint("churn ", random.IntN(9000)))
			}
			stopped, both := round%2 == 1, round%4 >= 2
			if stopped {
				check(t, p.Cmd.Process.Signal(syscall.SIGSTOP))
			} else {
				check(t, p.Cmd.Process.Kill())
			}

			p.Do("churn 40000")
			atFailure := p.Live()
			if p.Do("keep 900") != "failed" {
				t.Error("the quota went with the controller")
			}
			p.Do("drop 1", "churn 40000")
			atEnd := p.Live()
			if both {
				check(t, syscall.Kill(p.PID, syscall.SIGSTOP))
			}
			m.dump("--at", "now").wantDriverBlocks(t, atEnd)
			p.Kill()
			_ = p.Cmd.Process.Signal(syscall.SIGCONT)
			p.Wait()

			puppet.Await(t, "list to finish the run", func() bool { m.cudaguard("list"); return len(collect.Claims(m.Store)) == 0 })
			m.dump("--at", "first-oom").wantDriverBlocks(t, atFailure)
			end := m.dump("--at", "end")
			end.wantDriverBlocks(t, atEnd)
			if left, _ := os.ReadDir(m.Segments); end.Run.LostEvents == 0 || !strings.Contains(m.cudaguard("dump"), " lost") || len(left) > 0 {
				t.Errorf("%d events are said to be lost, and %v is left", end.Run.LostEvents, left)
			}
		})
	}
}

func TestTheJobGoesOnWhateverHappensToTheDisk(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(m machine, p *puppet.Puppet) error{
		"the store is deleted":     func(m machine, _ *puppet.Puppet) error { return os.RemoveAll(m.Store) },
		"the segments are deleted": func(m machine, _ *puppet.Puppet) error { return os.RemoveAll(m.Segments) },
		"no file can grow": func(_ machine, p *puppet.Puppet) error {
			return unix.Prlimit(p.Cmd.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 4096, Max: 4096}, nil)
		},
		"descriptors run out": func(_ machine, p *puppet.Puppet) error {
			return unix.Prlimit(p.Cmd.Process.Pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: 3}, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			m.Setenv("TMPDIR", t.TempDir())
			p := m.start()
			p.Do("keep 1")
			puppet.Await(t, "the run's file", func() bool {
				files, _ := filepath.Glob(filepath.Join(m.Store, "*.db"))
				return len(files) > 0
			})
			puppet.Await(t, "the fault", func() bool { return fault(m, p) == nil })
			p.Do("churn 3000", "keep 5000")
			want := p.Live()
			if status := p.Exit(9); status.ExitStatus() != 9 || warnings(p.Stderr()) != 1 || strings.Contains(p.Stderr(), "bug") {
				t.Errorf("the command ended with %#x, and said:\n%s", status, p.Stderr())
			}
			if name == "the store is deleted" {
				awaitLine(t, p, "out of memory on GPU 0")
			} else {
				m.dump("--at", "end").wantDriverBlocks(t, want)
			}
		})
	}
}

// warnings counts the controller's own. The library's begin with "the record".
func warnings(stderr string) (count int) {
	for line := range strings.Lines(stderr) {
		if strings.Contains(line, "the job goes on") && !strings.HasPrefix(line, "cudaguard: the record") {
			count++
		}
	}
	return count
}

func TestASegmentFromANewerLibraryIsReportedAndKept(t *testing.T) {
	m := newMachine(t)
	const newer = `{ printf 'GSEGMENT\377'; head -c 9999 /dev/zero; } >x && mv x "$CUDAGUARD_DIR/1.seg" && "$0" 'keep 1'`
	result := m.Finish(m.exec("sh", "-c", newer))
	kept, _ := filepath.Glob(filepath.Join(m.Segments, "*", "*"))
	if result.Code != 0 || !strings.Contains(result.Stderr, "a newer library wrote it (format 255") || len(kept) != 1 {
		t.Errorf("the job gave %+v, and left %v", result, kept)
	}
	if m.dump(); !strings.Contains(m.cudaguard("dump"), "A process is missing") {
		t.Error("dump does not say what it lacks")
	}
}

func TestABackgroundProcessIsRecordedAfterTheCommandReturns(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"before it uses the card": `exec 3<&0; "$0" <&3 &`,
		"after another has":       `"$0" 'keep 9' </dev/null >/dev/null; exec 3<&0; "$0" <&3 &`,
		"while it does":           `exec 3<&0; "$0" 'keep 1' <&3 | { read ok; touch held; cat; } & until [ -e held ]; do sleep 0.01; done`,
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			p := puppet.Start(t, m.exec("sh", "-c", script))
			check(t, p.Cmd.Wait())
			p.Do("keep 5", "churn 300")
			want := p.Live()
			p.Wait()
			m.awaitNoClaim()
			m.dump("--at", "end").wantDriverBlocks(t, want)
		})
	}
}

func TestQuotaChangesARunningJob(t *testing.T) {
	m := newMachine(t)
	p := m.start()
	id := collect.Claims(m.Store)[0].Run.ID
	for _, step := range []struct{ args, want string }{
		{id[:4] + " 400MiB", "failed"}, // before the job has touched the card
		{"1GiB", "ok"},
		{id + " 100MiB", "failed"},
		{id + " 100MiB --on-quota warn", "ok"},
	} {
		m.cudaguard(append([]string{"quota"}, strings.Fields(step.args)...)...)
		if got := p.Do("keep 200"); got != step.want {
			t.Errorf("after `quota %s` the request %s", step.args, got)
		}
	}
	now := m.dump("--at", "now")
	if now.wantDriverBlocks(t, p.Live()); len(now.Live) != 2 || now.Devices[0].Quota != 100*rig.MiB {
		t.Errorf("the dump is %+v", now)
	}
	p.Wait()
	if result := m.Run(rig.Binary(t), "quota", id, "1GiB"); result.Code != 1 || !strings.Contains(result.Stderr, "is not running") {
		t.Errorf("for a finished run, quota gives %+v", result)
	}
}

func TestRunsOfOneNamedJobShareItsQuota(t *testing.T) {
	m := newMachine(t)
	stranger := m.start("--quota", "1GiB")
	m.Setenv("CUDAGUARD_JOB", "sweep")
	first, second := m.start("--quota", "1GiB"), m.start("--quota", "1GiB")
	if got := []string{stranger.Do("keep 300"), first.Do("keep 300"), second.Do("keep 300")}; fmt.Sprint(got) != "[ok ok failed]" {
		t.Errorf("the requests were %v", got)
	}
	for _, p := range []*puppet.Puppet{stranger, first, second} {
		p.Wait()
	}
	m.awaitNoClaim()
}

func TestNeighboursAreSeenAndTheJobIsNotItsOwn(t *testing.T) {
	t.Parallel()
	for _, offset := range []string{"0", "100000"} { // as in a container, where NVML's pids are the host's
		m := machine{rig.New(t, 2048), t}
		m.Setenv("SIMGPU_NVML_PID_OFFSET", offset)
		puppet.Start(t, m.Command(puppet.Program(t))).Do("keep 1000")
		p := m.start()
		p.Do("keep 100", "keep 500")
		p.Exit(1)
		if d := m.dump(); d.Diagnosis.Cause != "neighbour" || *d.Devices[0].Others != 1300*rig.MiB {
			t.Errorf("with pids off by %s, the cause is %s and others hold %d", offset, d.Diagnosis.Cause, *d.Devices[0].Others)
		}
	}
}

func TestAProcessThatDropsTheLibraryIsNoticed(t *testing.T) {
	p := newMachine(t).start("env", "-u", "LD_PRELOAD")
	p.Do("keep 1")
	awaitLine(t, p, fmt.Sprintf("(pid %d) is on GPU 0 without the library", p.PID))
}

func TestAClimbingFloorIsAnnouncedWhileTheJobRuns(t *testing.T) {
	p := newMachine(t).start()
	for step := 0; step < 250 && !strings.Contains(p.Stderr(), "is climbing"); step++ {
		p.Do("keep 4", "keep 20", "drop 1")
		time.Sleep(15 * time.Millisecond) // steps are looked for once a second
	}
	awaitLine(t, p, "is climbing")
}

func TestHostKills(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		cgroup, counter string
		ownGroup        bool
	}{
		"cgroup v2":        {"0::/job/step\n", "cgroup/job/memory.events", true},
		"cgroup v1":        {"4:memory:/job\n0::/\n", "cgroup/memory/job/memory.oom_control", true},
		"a container's v1": {"4:memory:/docker/1\n", "cgroup/memory/memory.oom_control", true},
		"no cgroup":        {"0::/\n", "proc/vmstat", false},
	} {
		root := t.TempDir()
		write := func(name, text string) {
			check(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700))
			check(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o600))
		}
		write("proc/self/cgroup", c.cgroup)
		write(c.counter, "oom_kill_disable 0\noom_kill 3\n")
		kills := watchHostKills(filepath.Join(root, "proc"), filepath.Join(root, "cgroup"))
		if kills.check(0); kills.explain(true, true) {
			t.Errorf("%s: kills from before the job are blamed", name)
		}
		write(c.counter, "oom_kill_disable 0\noom_kill 4\n")
		if kills.check(0); !kills.explain(true, false) || kills.explain(false, false) || kills.explain(false, true) != c.ownGroup {
			t.Errorf("%s: a kill during the job is judged wrongly", name)
		}
	}
}
