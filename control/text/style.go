package text

import (
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

// Style is how text may be dressed for one destination. The zero Style is plain, and 80 columns wide.
type Style struct {
	Colour  bool
	Columns int
}

// StyleOf gives colour and the real width to a terminal, unless NO_COLOR is set or TERM is dumb, and
// the plain style to anything else.
func StyleOf(w io.Writer) Style {
	file, ok := w.(*os.File)
	if !ok {
		return Style{}
	}
	raw, err := file.SyscallConn()
	if err != nil {
		return Style{}
	}
	var style Style
	// File.Fd would change the blocking mode of a descriptor that the job shares.
	_ = raw.Control(func(fd uintptr) {
		if term.IsTerminal(int(fd)) {
			style.Colour = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
			style.Columns, _, _ = term.GetSize(int(fd))
		}
	})
	return style
}

// Width is the number of columns to fill: between 60 and 140.
func (s Style) Width() int {
	if s.Columns <= 0 {
		return 80
	}
	return min(max(s.Columns, 60), 140)
}

const reset = "\x1b[0m"

func (s Style) paint(code, text string) string {
	if !s.Colour || text == "" {
		return text
	}
	return "\x1b[" + code + "m" + text + reset
}

// Bold is for headings and verdicts.
func (s Style) Bold(text string) string { return s.paint("1", text) }

// Dim is for detail.
func (s Style) Dim(text string) string { return s.paint("2", text) }

// Red is for failures.
func (s Style) Red(text string) string { return s.paint("1;31", text) }

// Green is for what is well.
func (s Style) Green(text string) string { return s.paint("32", text) }

// Yellow is for warnings.
func (s Style) Yellow(text string) string { return s.paint("33", text) }

// Cyan is for the user's own lines, and for commands to type.
func (s Style) Cyan(text string) string { return s.paint("36", text) }

// Bar draws part of a whole as up to `columns` full blocks.
func Bar(part, whole uint64, columns int) string {
	if whole == 0 || columns <= 0 {
		return ""
	}
	share := float64(min(part, whole)) / float64(whole)
	return strings.Repeat("█", int(share*float64(columns)+0.5))
}
