package dump

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/store"
)

// Filter chooses events. What is nil or empty lets all through.
type Filter struct {
	From, Until      *time.Duration
	MinSize, MaxSize *uint64
	Address          *uint64 // anywhere within the block
	Stream           *store.StreamID
	Process          *store.ProcessID
	Device           string // a card's index, or the start of its UUID
	Layer            string
	Ops              []string // or allocations, frees, failures and crossings, with gaps and exits among them
	Site             string   // FILE, FILE:LINE, a function or a kind of module, anywhere in the stack
}

// Selection is a Filter made ready for a run. No event outside of From and To passes.
type Selection struct {
	From, To uint64
	Passes   func(*store.Event) bool
}

// Select applies a filter to a run. With last above 0, From leaves only so many of the events that pass.
func Select(run *replay.Run, filter Filter, last int) (Selection, error) {
	s, err := newSieve(run, filter)
	if err != nil {
		return Selection{}, err
	}
	from, to, err := s.span()
	if err == nil && last > 0 {
		from = s.lastFrom(from, to, last)
	}
	return Selection{min(from, to), to, s.passes}, err
}

// sieve is a Filter in the terms of one run.
type sieve struct {
	Filter
	run    *replay.Run
	ops    [256]bool
	cards  [256]bool
	layers [256]bool
	stacks map[store.StackID]bool
	// narrow says that the filter asks something that only a request can answer.
	narrow bool
}

func newSieve(run *replay.Run, filter Filter) (*sieve, error) {
	s := &sieve{Filter: filter, run: run, stacks: map[store.StackID]bool{}}
	s.narrow = s.MinSize != nil || s.MaxSize != nil || s.Address != nil || s.Stream != nil || s.Layer != "" || s.Site != ""
	ops := filter.Ops
	if len(ops) == 0 {
		ops = []string{"alloc", "free", "failure", "crossing", "gap", "exit"}
	}
	var names []string
	for op := store.Alloc; op <= store.Exit; op++ {
		names = append(names, op.String())
	}
	for _, name := range ops {
		name = strings.ToLower(strings.TrimSpace(name))
		if name != "all" && !slices.Contains(names, name) {
			return nil, fmt.Errorf("there is no kind of event %q; give all, or some of %s", name, strings.Join(names, ","))
		}
		for op := store.Alloc; op <= store.Exit; op++ {
			s.ops[op] = s.ops[op] || name == op.String() || name == "all"
		}
	}
	for _, layer := range []store.Layer{store.Driver, store.Tensor} {
		s.layers[layer] = s.Layer == "" || strings.EqualFold(s.Layer, layer.String())
	}
	if !slices.Contains(s.layers[:], true) {
		return nil, fmt.Errorf("there is no layer %q; give driver or tensor", s.Layer)
	}
	if s.Process != nil && !slices.ContainsFunc(run.Run.Processes, func(p store.Process) bool { return p.ID == *s.Process }) {
		return nil, fmt.Errorf("the run has no process %d; give a number, not a pid, from `cudaguard dump --by process`", *s.Process)
	}
	_, notIndex := strconv.Atoi(s.Device)
	for id := range s.cards {
		card := run.Card(store.CardID(id))
		byUUID := notIndex != nil && strings.HasPrefix(strings.ToLower(card.UUID), strings.ToLower(s.Device))
		s.cards[id] = byUUID || card.Index >= 0 && strconv.Itoa(card.Index) == s.Device
	}
	if !slices.Contains(s.cards[:], true) {
		return nil, fmt.Errorf("the run has no card %q; `cudaguard dump --by device` shows its cards", s.Device)
	}
	return s, nil
}

func (s *sieve) passes(e *store.Event) bool {
	switch {
	case !s.ops[e.Op], s.Process != nil && e.Process != *s.Process:
		return false
	case !isRequest(e):
		// A gap is shown whatever was asked, since it may hide what would have matched.
		return e.Op == store.Gap || !s.narrow && (e.Op > store.Limit || s.cards[e.Card])
	case !s.cards[e.Card], !s.layers[e.Layer], s.Stream != nil && e.Stream != *s.Stream,
		s.MinSize != nil && e.Bytes < *s.MinSize, s.MaxSize != nil && e.Bytes > *s.MaxSize,
		s.Address != nil && (!isBlock(e) || *s.Address-e.Address >= max(e.Bytes, 1)):
		return false
	case s.Site == "":
		return true
	}
	passes, known := s.stacks[e.Stack]
	if !known {
		stack := s.run.Stack(e.Stack)
		passes = stack.Call == s.Site || slices.ContainsFunc(stack.Frames, s.names)
		s.stacks[e.Stack] = passes
	}
	return passes
}

// names reports whether the filter's site is this frame.
func (s *sieve) names(frame store.Frame) bool {
	endsWith := func(file string) bool { return file == s.Site || strings.HasSuffix(file, "/"+path.Clean(s.Site)) }
	function, _, _ := strings.Cut(frame.Function, "(")
	return function == s.Site || frame.Class == s.Site || frame.Place() == s.Site || endsWith(frame.Module) ||
		endsWith(frame.File) || endsWith(frame.File+":"+strconv.Itoa(frame.Line))
}

// span is the events within the filter's times.
func (s *sieve) span() (from, to uint64, err error) {
	to = s.run.Summary.Events
	if s.From != nil && *s.From > 0 {
		if from, err = s.run.IndexAt(*s.From - 1); err != nil {
			return 0, 0, err
		}
	}
	if s.Until != nil {
		to, err = s.run.IndexAt(*s.Until)
	}
	return from, to, err
}

// lastFrom is where to begin for just the last n matches. It reads backwards, a window at a time.
func (s *sieve) lastFrom(from, to uint64, n int) uint64 {
	const window = 1 << 19
	for to > from {
		start := to - min(to-from, window)
		var matches []uint64
		for events := range s.run.Events(start, to) { // the caller meets any damage again, and reports it
			for i := range events {
				if s.passes(&events[i]) {
					matches = append(matches, events[i].Index)
				}
			}
		}
		if len(matches) >= n {
			return matches[len(matches)-n]
		}
		n -= len(matches)
		to = start
	}
	return from
}
