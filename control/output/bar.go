package output

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/cudaguard/cudaguard/control/text"
)

// IsTerminal reports whether a reader or a writer is one.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Bar shows how far some work has come, once it has proved to be long. A nil Bar shows nothing.
type Bar struct {
	to         io.Writer
	label      string
	now        func() time.Time
	began, due time.Time
	drawn      bool
}

const (
	longWork    = 500 * time.Millisecond
	redrawEvery = 100 * time.Millisecond
	barColumns  = 24
)

// NewBar returns a bar on a terminal that can redraw a line, and otherwise nil.
func NewBar(to io.Writer, label string) *Bar {
	if !IsTerminal(to) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	return newBar(to, label, time.Now)
}

func newBar(to io.Writer, label string, now func() time.Time) *Bar {
	return &Bar{to: to, label: label, now: now, began: now(), due: now().Add(longWork)}
}

// Set says that a share of the work, between 0 and 1, is done.
func (b *Bar) Set(share float64) {
	if b == nil || share <= 0 {
		return
	}
	now := b.now()
	if now.Before(b.due) {
		return
	}
	b.due, b.drawn, share = now.Add(redrawEvery), true, min(share, 1)
	full := int(share * barColumns)
	left := time.Duration(float64(now.Sub(b.began)) * (1 - share) / share)
	fmt.Fprintf(b.to, "\r%s %s%s %3.0f%%  %s left\x1b[K", b.label,
		strings.Repeat("█", full), strings.Repeat("░", barColumns-full), 100*share, text.Duration(left))
}

// Clear takes the bar off the terminal.
func (b *Bar) Clear() {
	if b != nil && b.drawn {
		fmt.Fprint(b.to, "\r\x1b[K")
	}
}
