package dump

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cudaguard/cudaguard/control/diagnose"
	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/control/report"
	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/store"
)

// page is a view on its way to a terminal or a log. A write error stays with `out` until it is flushed.
type page struct {
	*view
	out *bufio.Writer
}

// Text writes the verdict, unless a grouping was asked for, and the live set.
func Text(w io.Writer, run *replay.Run, options Options) error {
	v, err := newView(run, options)
	if err != nil {
		return err
	}
	p := page{v, bufio.NewWriter(w)}
	var undiagnosed error
	if v.By == "" && !v.awayFromVerdict() {
		var diagnosis *diagnose.Diagnosis
		if diagnosis, undiagnosed = v.diagnose(); undiagnosed == nil {
			_ = report.Write(p.out, diagnosis, report.Options{Run: v.Name, Style: v.Style})
			p.line("")
		}
	}
	p.heading()
	switch v.By {
	case byNone:
		p.blocks()
	case byDevice:
		p.devices()
	default:
		err = p.cards()
	}
	if err != nil {
		return err
	}
	p.remarks(undiagnosed)
	return p.out.Flush()
}

// awayFromVerdict reports whether the job died of memory, and the user asked for some other moment. The
// verdict's figures would then be mistaken for that moment's.
func (v *view) awayFromVerdict() bool {
	return v.At != "" && v.moment.Episode == nil && v.run.Final() != nil
}

func (p page) line(s string) { _, _ = p.out.WriteString(s + "\n") }

func (p page) paragraph(lead, s string) {
	_, _ = p.out.WriteString(text.Wrap(lead, s, p.Style.Width()))
}

func (p page) table(t *text.Table) { _ = t.Write(p.out, p.Style) }

func (p page) heading() {
	title := map[string]string{
		replay.AtPeak: " at the peak", replay.AtEnd: " at the end", replay.AtNow: " now", replay.AtStep: " at the step's peak",
		replay.AtFirstOOM: " at the first failure", replay.AtOOM: " at the failure", replay.AtCrossing: " as it crossed its quota",
	}[p.moment.Kind]
	time := text.Duration(p.moment.Time) + " into run " + text.Safe(p.run.Run.ID)
	if p.moment.HasStep {
		time = "step " + text.Count(p.moment.Step) + ", " + time
	}
	p.paragraph(p.Style.Bold("Live set"+title)+": ", time)
	// The verdict has already named a final failure's request.
	if episode := p.moment.Episode; episode != nil && (p.By != "" || episode.Outcome != store.Final) {
		p.paragraph("", p.request(episode))
	}
}

func (p page) request(episode *store.Episode) string {
	e := &episode.Event
	what := text.Size(e.Bytes)
	if !sized(e) {
		what = "a context"
	}
	if len(p.run.Run.Processes) > 1 {
		what += " by " + ProcessName(p.run, e.Process)
	}
	switch origin := briefOrigin(p.run.Stack(e.Stack)); {
	case p.run.Site(e.Stack).Backward:
		what += ", " + origin + ","
	case e.Stack != store.NoStack:
		what += ", from " + origin + ","
	}
	return fmt.Sprintf("The request for %s %s.", what, Fate(episode))
}

// Fate says what came of a request, as in "The request failed; a retry succeeded".
func Fate(episode *store.Episode) string {
	fate := "failed"
	if episode.Event.Flags&store.Refused != 0 {
		fate = "was refused by the quota"
	}
	switch {
	case episode.Event.Op == store.Crossing:
		return "was let through"
	case episode.Outcome == store.Retried:
		return fate + "; a retry succeeded"
	case episode.Outcome == store.Caught:
		return fate + "; the program went on"
	}
	return fate
}

// cards gives each card that has been used a section: the one that failed first, then the fullest.
func (p page) cards() error {
	by := cmp.Or(p.By, bySite)
	groups, err := p.groups(by)
	if err != nil {
		return err
	}
	failedOn := func(c store.CardTally) bool { return p.moment.Episode != nil && p.moment.Episode.Event.Card == c.Card }
	urgency := func(c store.CardTally) uint64 {
		switch {
		case failedOn(c):
			return store.Unlimited
		case c.Card == store.NoCard:
			return 0
		}
		return c.Usage + 1
	}
	cards := slices.DeleteFunc(p.state.Cards(), func(c store.CardTally) bool { return c.PeakUsage+c.InUse.Peak == 0 && !failedOn(c) })
	slices.SortStableFunc(cards, func(a, b store.CardTally) int { return cmp.Compare(urgency(b), urgency(a)) })
	if len(cards) == 0 {
		p.line("Nothing has been allocated.")
	}
	for i, card := range cards {
		p.line("")
		p.cardLine(card)
		own := slices.DeleteFunc(slices.Clone(groups), func(g *group) bool { return g.card != card.Card })
		switch by {
		case byStream:
			p.streamTable(card.Card)
		case byProcess:
			p.processTable(card.Card)
		case byRole:
			p.roleTable(own)
		default:
			usual := 20
			if p.By == "" {
				usual = 8
			}
			if i > 0 && len(cards) > 2 {
				usual = 3
			}
			p.siteTable(own, p.limit(len(own), usual))
		}
	}
	return nil
}

// cardLine accounts for a card, in parts that do not overlap.
func (p page) cardLine(card store.CardTally) {
	name := p.Style.Bold(CardName(p.run, card.Card))
	if card.Card == store.NoCard {
		p.line(name + ": " + text.Size(card.InUse.Live) + " of pinned and managed memory")
		return
	}
	var sizes, parts []string
	if total := p.run.Card(card.Card).TotalBytes; total != 0 && total != store.Unknown {
		sizes = append(sizes, text.Size(total))
	}
	if quota := p.state.Quota(card.Card); quota != store.Unlimited {
		sizes = append(sizes, "quota "+text.Size(quota))
	}
	if len(sizes) > 0 {
		name += " (" + strings.Join(sizes, ", ") + ")"
	}
	add := func(bytes uint64, what string) {
		if bytes != 0 && bytes != store.Unknown {
			parts = append(parts, text.Size(bytes)+" "+what)
		}
	}
	tensors, driver := card.Layers[store.Tensor].Live, card.Layers[store.Driver].Live
	if p.hasTensors(card.Card) {
		parts = append(parts, text.Size(tensors)+" in tensors")
		add(driver-min(driver, card.InUse.Live), "cached and idle")
		add(card.InUse.Live-tensors, "in other blocks")
	} else {
		parts = append(parts, text.Size(driver)+" allocated")
	}
	add(p.state.Overhead(card.Card), "overhead")
	add(p.run.OtherBytes(p.state, p.moment, card.Card), "in other jobs")
	p.paragraph(name+": ", strings.Join(parts, ", "))
}

// notes returns what the record lacks, and why there is no diagnosis if there is none.
func (v *view) notes(undiagnosed error) []string {
	notes := v.run.Notes()
	if undiagnosed != nil {
		notes = append(notes, "There is no diagnosis: "+undiagnosed.Error()+".")
	}
	return notes
}

// remarks ends the page with what the record lacks, and where to look next.
func (p page) remarks(undiagnosed error) {
	notes := p.notes(undiagnosed)
	var next [][2]string
	if signal := p.run.Run.Signal; signal != "" && p.At == "" && p.moment.Kind == replay.AtPeak {
		next = append(next, [2]string{"What it held at " + text.Safe(signal), "--at end"})
	}
	if failures := p.run.Summary.Failures; p.At == "" && failures > 0 && p.run.Final() == nil {
		next = append(next, [2]string{text.Plural(failures, "failure") + " survived", "--at first-oom"})
	}
	if crossings := p.run.Summary.Crossings; p.At == "" && crossings > 0 {
		next = append(next, [2]string{text.Plural(crossings, "quota crossing"), "--at crossing:1"})
	}
	if p.By == "" && p.awayFromVerdict() {
		next = append(next, [2]string{"Why it failed", "--at oom"})
	}
	if p.By == "" && p.state.Len() > 0 {
		at := ""
		if p.At != "" {
			at = text.Command("--at", p.At) + " "
		}
		next = append(next, [2]string{"Call stacks", at + "--by site --full"}, [2]string{"Every live allocation", at + "--by none"})
	}
	if len(notes)+len(next) > 0 {
		p.line("")
	}
	for _, note := range notes {
		p.paragraph(p.Style.Yellow("Note:")+" ", text.Safe(note))
	}
	width := 0
	for _, hint := range next {
		width = max(width, text.Width(hint[0])+1)
	}
	for _, hint := range next {
		command := text.Command("cudaguard", "dump", p.Name) + " " + hint[1]
		lead := text.Pad(hint[0]+":", width) + "  "
		if text.Width(lead+command) > p.Style.Width() {
			lead = hint[0] + ":\n  "
		}
		p.line(lead + p.Style.Cyan(command))
	}
}
