package dump

import (
	"bufio"

	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/store"
)

// Lines returns a function that writes an event as a line of `history --json`.
func Lines(out *bufio.Writer, run *replay.Run, full bool) func(Event, store.StackID) error {
	origins := &originWriter{run: run, withStack: full}
	return func(e Event, stack store.StackID) error {
		if err := origins.write(out, e, stack); err != nil {
			return err
		}
		return out.WriteByte('\n')
	}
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

// BriefCommand is a command line without the folders of its program and script, safe for a terminal.
func BriefCommand(command []string) string { return briefCommand(command) }

// MomentJSON is a moment as `dump --json` has it.
func MomentJSON(m replay.Moment) any {
	return momentJSON{m.Kind, seconds(m.Time), when(m.HasStep, m.Step), m.Index}
}
