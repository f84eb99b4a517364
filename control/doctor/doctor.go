// Package doctor finds out whether cudaguard works on this machine, and says what to do where it does not.
// Where it can, it tries a thing and looks at the record, rather than reasoning from versions.
package doctor

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cudaguard/cudaguard/control/quota"
	"github.com/cudaguard/cudaguard/control/text"
)

// patience is how long the driver or a trial may take. A first import of PyTorch over a network takes minutes.
const patience = 3 * time.Minute

// Status is how a check came out.
type Status string

// The ways in which a check comes out.
const (
	OK      Status = "ok"
	Warning Status = "warn" // cudaguard works, with less detail or some risk
	Failure Status = "fail"
	Skipped Status = "skip" // it could not be tried
)

// Check is one thing that was looked at.
type Check struct {
	Name    string `json:"name"`
	Status  Status `json:"status"`
	Finding string `json:"finding"`
	Fix     string `json:"fix,omitempty"`
}

// Options say what to examine.
type Options struct {
	Self   string       // the command's own executable
	Store  string       // the folder of run files, or "" if the user has no home
	Policy quota.Policy // the limits that the environment sets
	Python string       // an interpreter; if "", the first on the PATH
}

// examination holds what the earlier checks have learnt, for the later ones.
type examination struct {
	Options
	tell func(Check)

	hasCard bool         // CUDA can use one
	cards   []quota.Card // as NVML lists them
	library string       // "" if it cannot be preloaded
	scratch string       // a folder for the trials, or ""
}

// Examine makes every check, and gives each to tell as soon as it is known. It leaves no run behind.
func Examine(options Options, tell func(Check)) {
	e := &examination{Options: options, tell: tell}
	e.checkDriver()
	e.checkNVML()
	e.checkLibrary()
	e.checkStore()
	e.checkSegments()
	defer removeAtEnd(e.scratch)()
	e.checkPolicy()
	e.checkWithProbe()
	e.checkPython()
}

// removeAtEnd removes a folder when the returned function is called, or when the user gives up waiting.
func removeAtEnd(dir string) func() {
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		if interrupt, ok := (<-interrupts).(syscall.Signal); ok {
			_ = os.RemoveAll(dir)
			os.Exit(128 + int(interrupt))
		}
	}()
	return func() {
		_ = os.RemoveAll(dir)
		signal.Stop(interrupts)
		close(interrupts)
	}
}

func (e *examination) ok(name, format string, args ...any) {
	e.tell(Check{Name: name, Status: OK, Finding: fmt.Sprintf(format, args...)})
}

func (e *examination) warn(name, finding, fix string) { e.tell(Check{name, Warning, finding, fix}) }
func (e *examination) fail(name, finding, fix string) { e.tell(Check{name, Failure, finding, fix}) }
func (e *examination) skip(name, finding, fix string) { e.tell(Check{name, Skipped, finding, fix}) }

// obstacle says why no program can be tried under the library, or is "".
func (e *examination) obstacle() string {
	switch {
	case !e.hasCard:
		return "there is no card to try it on"
	case e.library == "":
		return "the library cannot be preloaded"
	case e.scratch == "":
		return "there is no folder for segments"
	}
	return ""
}

// Text gives the check as lines for a terminal.
func (c Check) Text(style text.Style) string {
	const statusWidth, nameWidth = 6, 14
	colours := map[Status]func(string) string{OK: style.Green, Warning: style.Yellow, Failure: style.Red, Skipped: style.Dim}
	lead := text.Pad(colours[c.Status](string(c.Status)), statusWidth) + text.Pad(c.Name, nameWidth)
	lines := text.Wrap(lead, text.Safe(c.Finding), style.Width())
	if c.Fix != "" {
		lines += text.Wrap(strings.Repeat(" ", statusWidth+nameWidth)+style.Cyan("Fix: "), text.Safe(c.Fix), style.Width())
	}
	return lines
}

// Passed says whether no check failed.
func Passed(checks []Check) bool {
	return !slices.ContainsFunc(checks, func(c Check) bool { return c.Status == Failure })
}

// WriteSummary ends the list with the counts, and with what to do next.
func WriteSummary(w io.Writer, checks []Check) error {
	counts := map[Status]int{}
	for _, check := range checks {
		counts[check.Status]++
	}
	next := "Next: cudaguard exec python train.py"
	if !Passed(checks) {
		next = "Mend the first failure, and run this again."
	}
	_, err := fmt.Fprintf(w, "\n%d ok, %s, %s, %d not tried. %s\n",
		counts[OK], text.Plural(counts[Warning], "warning"), text.Plural(counts[Failure], "failure"), counts[Skipped], next)
	return err
}
