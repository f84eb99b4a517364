package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cudaguard/cudaguard/cgo"
	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/store"
)

const fixBug = "this is a fault in cudaguard; report it with the output of `cudaguard doctor` and `cudaguard --version`"

// output is what a program left when it ended.
type output struct {
	stdout, stderr string
	err            error
}

// run runs a program with these variables, and without the user's own settings of cudaguard: a trial must not
// count against a real job's quota, nor be refused by one.
func run(variables []string, program string, args ...string) output {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(variable string) bool {
		// The probe names functions that it never calls, and that not every driver has.
		return strings.HasPrefix(variable, "CUDAGUARD_") || strings.HasPrefix(variable, "LD_BIND_NOW=")
	}), variables...)
	err := cmd.Run()
	if ctx.Err() != nil {
		err = errors.New("it did not end in " + text.Duration(patience))
	}
	return output{stdout.String(), strings.TrimSpace(stderr.String()), err}
}

// decode reads each line of JSON into the same value, so a program that died has still said what it could.
func (o output) decode(into any) (found bool) {
	for line := range strings.Lines(o.stdout) {
		if strings.HasPrefix(line, "{") && json.Unmarshal([]byte(line), into) == nil {
			found = true
		}
	}
	return found
}

// complaint is the program's last word, and how it ended.
func (o output) complaint() string {
	said := cmp.Or(o.stderr, strings.TrimSpace(o.stdout))
	if said = text.Clip(said[strings.LastIndexByte(said, '\n')+1:], 300); strings.HasPrefix(said, "{") {
		said = ""
	}
	switch {
	case o.err == nil:
		return cmp.Or(said, "it said nothing")
	case said == "":
		return o.err.Error()
	}
	return fmt.Sprintf("%s (%v)", said, o.err)
}

// record is what the library saw of a trial.
type record struct {
	header cgo.Header
	facts  cgo.Facts
	events []event
}

type event struct {
	cgo.Event
	frames []cgo.Frame
}

// try runs a program under the library alone, beside whatever else the user preloads. The record is empty if
// the library saw nothing.
func (e *examination) try(name, program string, args ...string) (output, record) {
	dir := filepath.Join(e.scratch, name)
	variables := []string{"CUDAGUARD_DIR=" + dir, "CUDAGUARD_CONTROLLED=1", "NVTX_INJECTION64_PATH=" + e.library,
		"LD_PRELOAD=" + strings.Join(append(otherLibraries(os.Getenv("LD_PRELOAD")), e.library), ":")}
	said := run(variables, program, args...)
	// A launcher or an import may start other processes that use the card, but ours does the most.
	var fullest record
	paths, _ := cgo.Segments(dir)
	for _, path := range paths {
		if found, err := readRecord(path); err == nil && len(found.events) >= len(fullest.events) {
			fullest = found
		}
	}
	return said, fullest
}

// otherLibraries gives the entries of a list of libraries to preload, but for any cudaguard's.
func otherLibraries(list string) []string {
	entries := strings.FieldsFunc(list, func(r rune) bool { return r == ':' || r <= ' ' })
	return slices.DeleteFunc(entries, func(entry string) bool { return strings.Contains(filepath.Base(entry), "libcudaguard") })
}

func readRecord(path string) (found record, err error) {
	segment, err := cgo.OpenSegment(path)
	if err != nil {
		return found, err
	}
	defer func() { _ = segment.Close() }()
	if found.header, err = segment.Header(); err != nil {
		return found, err
	}
	if found.facts, err = segment.Facts(); err != nil {
		return found, err
	}
	history, err := segment.History()
	for _, raw := range history {
		frames, _ := segment.Stack(raw.Stack) // a stack that cannot be read fails the check that wants it
		found.events = append(found.events, event{raw, frames})
	}
	return found, err
}

// has says whether any event of that kind passes the test.
func (r record) has(op store.Op, layer store.Layer, test func(event) bool) bool {
	return slices.ContainsFunc(r.events, func(e event) bool { return e.Op == op && e.Layer == layer && test(e) })
}

func (e event) hasFrame(kind cgo.FrameKind, test func(cgo.Frame) bool) bool {
	return slices.ContainsFunc(e.frames, func(frame cgo.Frame) bool { return frame.Kind == kind && test(frame) })
}
