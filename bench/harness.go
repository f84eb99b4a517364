package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cudaguard/cudaguard/testdata/rig"
)

// A bench gathers one group's rows. It is as much of a testing.TB as the rig needs.
type bench struct {
	testing.TB
	rounds   int
	rows     []row
	cleanups []func()
	err      error
}

// run calls measure as the testing package calls a test: Fatal ends it, and its cleanups always run.
func (b *bench) run(measure func(*bench)) error {
	done := make(chan struct{})
	go func() {
		defer close(done)
		measure(b)
	}()
	<-done
	for _, cleanup := range slices.Backward(b.cleanups) {
		cleanup()
	}
	return b.err
}

func (b *bench) Helper()                           {}
func (b *bench) Cleanup(cleanup func())            { b.cleanups = append(b.cleanups, cleanup) }
func (b *bench) Fatal(args ...any)                 { b.check(errors.New(fmt.Sprint(args...))) }
func (b *bench) Fatalf(format string, args ...any) { b.check(fmt.Errorf(format, args...)) }
func (b *bench) TempDir() string                   { return b.tempDirIn("") }

func (b *bench) tempDirIn(parent string) string {
	dir, err := os.MkdirTemp(parent, "cudaguard-bench-")
	b.check(err)
	b.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (b *bench) check(err error) {
	if err != nil {
		b.err = err
		runtime.Goexit()
	}
}

// machine returns a simulated machine that keeps its segments in memory, as a real one does.
func (b *bench) machine(cardMiB ...int) *rig.Machine {
	m := rig.New(b, cardMiB...)
	m.Segments = b.tempDirIn("/dev/shm")
	m.Setenv("CUDAGUARD_DIR", m.Segments)
	return m
}

// program returns the path of one of the programs that are measured.
func program(name string) string {
	return filepath.Join(rig.Root(), "bench", "testdata", name)
}

// A contender does its work once, and returns what that cost.
type contender func() float64

// interleave gives each contender a turn in every round, after one round to warm up. Who goes first
// rotates, so that neither drift nor a neighbour favours any.
func (b *bench) interleave(contenders ...contender) []sample {
	samples := make([]sample, len(contenders))
	for round := range b.rounds + 1 {
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			if cost := contenders[i](); round > 0 {
				samples[i] = append(samples[i], cost)
			}
		}
	}
	return samples
}

// worker starts a program that answers each line of its input with a cost, and so keeps its start out of
// the figures. stop ends it and waits; that also happens when the group ends.
func (b *bench) worker(cmd *exec.Cmd) (turn contender, stop func()) {
	input, err := cmd.StdinPipe()
	b.check(err)
	output, err := cmd.StdoutPipe()
	b.check(err)
	var complaints strings.Builder
	cmd.Stderr = &complaints
	b.check(cmd.Start())
	stop = func() {
		_ = input.Close()
		_ = cmd.Wait()
	}
	b.Cleanup(stop)
	answers := bufio.NewScanner(output)
	return func() float64 {
		if _, err := fmt.Fprintln(input); err != nil || !answers.Scan() {
			stop()
			b.Fatalf("%s ended early: %s", cmd, complaints.String())
		}
		cost, err := strconv.ParseFloat(answers.Text(), 64)
		b.check(err)
		return cost
	}, stop
}

// race interleaves workers, and then stops them. A turn outlasts a controller's poll, so a worker runs beside
// its own controller. The pause after it keeps that controller's backlog out of the next worker's turn.
func (b *bench) race(commands ...*exec.Cmd) []sample {
	const pause = 80 * time.Millisecond
	var contenders []contender
	for _, cmd := range commands {
		turn, stop := b.worker(cmd)
		defer stop()
		contenders = append(contenders, func() float64 {
			defer time.Sleep(pause)
			return turn()
		})
	}
	return b.interleave(contenders...)
}

// guarded returns a command that runs under `cudaguard exec`. Flags for exec may come first.
func (b *bench) guarded(m *rig.Machine, args ...string) *exec.Cmd {
	return m.Command(rig.Binary(b), append([]string{"exec"}, args...)...)
}
