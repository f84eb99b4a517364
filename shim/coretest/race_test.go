package coretest

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/cudaguard/cudaguard/cgo"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

// startAll starts the commands at once, and waits until each has printed a line.
func startAll(t *testing.T, cmds []*exec.Cmd) {
	var outputs []io.Reader
	for _, cmd := range cmds {
		outputs = append(outputs, must(cmd.StdoutPipe()))
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
	}
	for _, output := range outputs {
		if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
			t.Fatalf("a process did not get ready: %v", err)
		}
	}
}

func kill(t *testing.T, cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	if err := cmd.Wait(); cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		t.Errorf("a process had ended by itself: %v", err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func TestManyProcessesRaceForOneQuotaWhileSomeDieAndSomeStop(t *testing.T) {
	for round := range rig.Rounds(1) {
		t.Run(fmt.Sprint(round), func(t *testing.T) { raceForOneQuota(t, rand.New(rand.NewPCG(uint64(round), 4))) })
	}
}

func raceForOneQuota(t *testing.T, random *rand.Rand) {
	const processes, room = 32, 1024 * rig.MiB
	const limit = processes*rig.ContextBytes + room
	m := rig.New(t, 32768)
	m.Setenv("CUDAGUARD_JOB", "race")
	m.Setenv("CUDAGUARD_QUOTA", fmt.Sprint(limit))
	m.Setenv("CUDAGUARD_RING_SIZE", "1MiB")
	m.Setenv("CUDAGUARD_CONTROLLED", "1")
	var racers []*exec.Cmd
	var gates []io.Closer
	for range processes {
		cmd := preloaded(m, nil, rig.Compile(t, source("race.c")))
		racers, gates = append(racers, cmd), append(gates, must(cmd.StdinPipe()))
	}
	startAll(t, racers)
	segments := map[int]*cgo.Segment{}
	for _, path := range must(cgo.Segments(m.Segments)) {
		segment := must(cgo.OpenSegment(path))
		defer func() { _ = segment.Close() }()
		segments[must(segment.Header()).PID] = segment
	}
	for _, gate := range gates {
		_ = gate.Close()
	}
	// Each of them must get on, whatever was done to the others. A refusal counts as getting on.
	allGetOn := func(cmds []*exec.Cmd) {
		for _, cmd := range cmds {
			segment := segments[cmd.Process.Pid]
			defer func(from uint64) {
				eventually(t, "a process gets on", func() bool { return must(segment.Seq()) > from+8 })
			}(must(segment.Seq()))
		}
	}

	random.Shuffle(processes, func(i, j int) { racers[i], racers[j] = racers[j], racers[i] })
	allGetOn(racers)
	eventually(t, "the quota is reached", func() bool {
		return slices.ContainsFunc(racers, func(cmd *exec.Cmd) bool { return must(segments[cmd.Process.Pid].Header()).Refusals > 0 })
	})
	const victims = 12
	for i, victim := range racers[:victims] {
		if i%3 == 0 {
			kill(t, victim)
		} else if err := victim.Process.Signal(syscall.SIGSTOP); err != nil {
			t.Fatal(err)
		}
	}
	allGetOn(racers[victims:])
	for _, cmd := range racers {
		if cmd.ProcessState == nil {
			kill(t, cmd)
		}
	}

	if peak := m.Cards()[0].Peak; peak > limit || peak < limit-room/4 {
		t.Errorf("the card's peak was %d, under a limit of %d", peak, limit)
	}
	heir := preloaded(m, nil, rig.Compile(t, source("take.c")), fmt.Sprint(limit-rig.ContextBytes))
	if result := m.Finish(heir); result.Code != 0 {
		t.Errorf("the quota did not all come back from the dead: %+v", result)
	}
}

// Some are stopped while they start. With a lock that all had to take, the rest would wait for ever.
func TestThreeHundredProcessesStartAtOnce(t *testing.T) {
	const processes = 300
	m := rig.New(t, processes*400)
	m.Setenv("CUDAGUARD_JOB", "crowd")
	m.Setenv("CUDAGUARD_QUOTA", "100%")
	program := rig.Compile(t, source("race.c"))
	var running, stopped []*exec.Cmd
	for i := range processes {
		cmd := preloaded(m, nil, program)
		must(cmd.StdinPipe())
		if i%10 != 0 {
			running = append(running, cmd)
			continue
		}
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Duration(i) * 10 * time.Microsecond)
		_ = cmd.Process.Signal(syscall.SIGSTOP)
		stopped = append(stopped, cmd)
	}
	startAll(t, running)
	measured := 0
	for _, path := range must(cgo.Segments(m.Segments)) {
		segment := must(cgo.OpenSegment(path))
		if header := must(segment.Header()); header.Missing == 0 && len(header.Cards) == 1 && header.Cards[0].ContextBytes == rig.ContextBytes {
			measured++
		}
		_ = segment.Close()
	}
	if measured < len(running) {
		t.Errorf("%d processes joined the job and measured their context, want at least %d", measured, len(running))
	}
	for _, cmd := range append(running, stopped...) {
		kill(t, cmd)
	}
}
