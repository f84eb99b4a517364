package diagnose

import (
	"fmt"

	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/store"
)

// findSpike: this step's sites ask for far more than they usually do.
func findSpike(f *facts) *finding {
	o := &f.outlier
	if !o.isSpike {
		return findLongStretch(f)
	}
	// A job that has grown dies on its largest batch, which would have fitted before.
	_, grown := f.grower()
	overshadowed := f.covers(grown.bytes) && grown.bytes > o.bytes
	changed := f.changes.stateBytes() + f.changes.carriedBytes()
	overshadowed = overshadowed || f.covers(changed) && changed > o.bytes && (o.overUsual < 2 || !o.isLarger)
	// A size that no input could have is a mistake in arithmetic.
	overshadowed = overshadowed || f.request >= absurd

	seen := &finding{
		decisive:   !overshadowed,
		confidence: confidenceIf(o.overUsual >= 3 && o.overLargest >= 1.5 && o.isLarger),
		bytes:      o.bytes,
		summary:    fmt.Sprintf("This %s asks for %s what a usual one does: its input is abnormally large.", f.unit(), times(o.scale)),
		aside:      fmt.Sprintf("this %s is %s the usual size", f.unit(), times(o.scale)),
		trend:      f.trend(peakOf),
	}
	if seen.trend != nil {
		last := &seen.trend.Bytes[len(seen.trend.Bytes)-1]
		*last = max(*last, f.atLeast)
	}
	bulk := f.notedSites(o.blocks, func(g *siteGroup) string {
		var usual uint64
		for _, same := range byStack(g.blocks) {
			usual += max(f.habit(same[0]).usual(peakHeld), f.usualSize(same[0]))
		}
		note := fmt.Sprintf("the bulk: %s, usually %s", size(roles.Total(g.blocks)), size(usual))
		if within := f.Run.Stack(g.largest).Within(); within != "" {
			note += "; most in " + within
		}
		return note
	})
	seen.sites = bulk
	where := "where it is loaded"
	if o.origin != nil {
		origin := f.notedSites([]*store.Event{o.origin}, func(*siteGroup) string {
			return fmt.Sprintf("the first abnormal request: %s, usually %s", size(o.origin.Bytes), size(f.usualSize(o.origin)))
		})
		seen.sites = joinSites(origin, bulk[:min(len(bulk), 1)], bulk)
		where = "before " + line(origin, "it reaches the card")
	}
	if len(f.peers) > 1 {
		seen.evidence = append(seen.evidence, f.calmBefore())
	}
	seen.evidence = append(seen.evidence, f.plainRequest())
	seen.advice = []Advice{{
		Text:       fmt.Sprintf("Look at the input of this %s, and cap, split or skip such inputs %s.", f.unit(), where),
		SavesBytes: saves(max(o.bytes, less(f.atLeast, f.usualPeak()))),
	}}
	if f.need/2 > f.room.capacity() {
		seen.wontHelp = append(seen.wontHelp, "half the batch (this input would still not fit)")
	}
	return seen
}

// findLongStretch: what builds up has been let go each time before, and this time has gone on far longer.
// The abnormal input is a whole request or sequence, of which the steps are only the tokens.
func findLongStretch(f *facts) *finding {
	count, highest := f.teeth()
	held := roles.Total(roles.Where(f.growth.blocks, func(b *store.Event) bool { return b.Birth < f.step.First }))
	if count < 2 || held < 2*highest || !f.covers(f.growth.bytes) {
		return nil
	}
	seen := &finding{
		decisive:   true,
		confidence: Medium,
		bytes:      f.growth.bytes,
		summary: fmt.Sprintf("One sequence has gone on far longer than the others. What builds up during one was released each "+
			"time before, at %s or less, and has now reached %s.", size(highest), size(held)),
		aside:    "this sequence is far longer than the others",
		sites:    f.growthSites(&f.growth),
		evidence: []string{f.plainRequest()},
		trend:    f.trend(floorOf),
	}
	seen.advice = []Advice{{
		Text:       fmt.Sprintf("Limit the length of a sequence, or of what %s keeps for it.", line(seen.sites, "each step")),
		SavesBytes: saves(f.growth.bytes),
	}}
	return seen
}

func (f *facts) usualPeak() uint64 {
	peaks := make([]uint64, len(f.peers))
	for i := range f.peers {
		peaks[i] = f.peers[i].On(f.card).Peak
	}
	return median(peaks)
}

// calmBefore answers the first guess of anyone whose job dies late: that it leaks.
func (f *facts) calmBefore() string {
	var highest uint64
	for i := range f.peers {
		highest = max(highest, f.peers[i].On(f.card).Peak)
	}
	which := "earlier ones"
	if uint64(len(f.process.Rows)) <= f.step.Row {
		which = "recent ones" // those of a long run are a sample
	}
	if f.matters(f.growth.bytes, 100) {
		return fmt.Sprintf("The %s peaked at %s or less.", which, size(highest))
	}
	return fmt.Sprintf("It is not a leak: the floor was flat, and %s peaked at %s or less.", which, size(highest))
}
