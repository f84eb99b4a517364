package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/store"
)

// rule looks for one cause. It returns nil if the measurements rule the cause out.
type rule struct {
	cause Cause
	find  func(*facts) *finding
}

// rules are asked in this order, and the first decisive finding is the cause: who holds the card, then
// what changed, then what was wrong from the start.
var rules = []rule{
	{Host, findHost},
	{Quota, findQuota},
	{Neighbour, findNeighbour},
	{Placement, findPlacement},
	{Rival, findRival},
	{Spike, findSpike},
	{Growth, findGrowth},
	{CarryOver, findCarryOver},
	{LateState, findLateState},
	{TooLarge, findTooLarge},
	{Fragmentation, findFragmentation},
	{DoesNotFit, findDoesNotFit},
}

// finding is what a rule saw.
type finding struct {
	cause Cause
	// decisive says that this explains the failure. Otherwise it only contributes.
	decisive   bool
	confidence Confidence
	bytes      uint64 // how much of the card it accounts for
	summary    string
	aside      string // the same in a few words, for when it only contributes
	sites      []Site
	evidence   []string
	advice     []Advice
	wontHelp   []string
	trend      *Trend
	// batchMatters says that a smaller batch is a remedy, and not just a delay.
	batchMatters bool
}

// Diagnose explains the failure at a moment. If there is none there it explains the run's final failure,
// and if the run has none it gives warnings.
func Diagnose(run *replay.Run, at replay.Moment) (*Diagnosis, error) {
	return diagnose(run, at.Episode, true)
}

// AtExit is Diagnose for a job whose user is waiting. Of a healthy run it reads little, and gives no more
// than the summary and the warnings of growth, near misses and quotas.
func AtExit(run *replay.Run) (*Diagnosis, error) {
	return diagnose(run, nil, run.Run.HostOOMKill || run.Run.ExitCode != nil && *run.Run.ExitCode != 0)
}

func diagnose(run *replay.Run, episode *store.Episode, whole bool) (*Diagnosis, error) {
	if episode == nil {
		episode = run.Final()
	}
	var d *Diagnosis
	var err error
	switch crossing := fatalCrossing(run); {
	case episode != nil:
		d, err = explain(run, episode)
	case crossing != nil:
		if d, err = explain(run, crossing); err == nil {
			d.Headline += "; it then ended by " + run.Run.Signal
		}
	default:
		d, err = withoutFailure(run, whole)
	}
	if err != nil {
		return nil, fmt.Errorf("diagnose run %s: %w", run.Run.ID, err)
	}
	d.fillLists()
	return d, nil
}

// fatalCrossing returns the request that took the job past its quota, if a signal ended the job at once:
// it was the quota's, and the job had no handler for it.
func fatalCrossing(run *replay.Run) *store.Episode {
	const atOnce = 5 * time.Second
	if len(run.Crossings) == 0 || run.Run.Signal == "" || run.Run.HostOOMKill {
		return nil
	}
	if last := &run.Crossings[len(run.Crossings)-1]; run.Summary.Time-last.Event.Time < atOnce {
		return last
	}
	return nil
}

func explain(run *replay.Run, episode *store.Episode) (*Diagnosis, error) {
	f, err := measure(run, episode)
	if err != nil {
		return nil, err
	}
	d := &Diagnosis{Headline: f.headline(), Ledger: f.room.ledger, Cache: f.describeCache(), Missing: f.missing()}
	var found []*finding
	for _, rule := range rules {
		var seen *finding
		if f.card != store.NoCard || rule.cause == Host {
			seen = rule.find(f)
		}
		if seen == nil {
			d.RuledOut = append(d.RuledOut, rule.cause)
			continue
		}
		seen.cause = rule.cause
		found = append(found, seen)
	}
	verdict, reason := decide(f, found)
	d.adopt(f, verdict, found)
	if reason != verdict {
		// Under a quota the refusal is the cause, but the job has its own reason for reaching it.
		d.Summary += " " + reason.summary
		d.Sites = reason.sites
		d.Evidence = append(d.Evidence, reason.evidence...)
		d.Trend = reason.trend
		d.Advice = slices.Concat(d.Advice, reason.advice)
	}
	f.advise(d, reason, d.noteOthers(verdict, reason, found))
	return d, nil
}

// decide returns the cause, and the job's own reason for needing the memory. Only a quota parts them.
func decide(f *facts, found []*finding) (verdict, reason *finding) {
	for _, seen := range found {
		switch {
		case !seen.decisive:
		case seen.cause == Quota:
			verdict = seen
		case verdict != nil:
			return verdict, seen
		default:
			return seen, seen
		}
	}
	if verdict == nil {
		verdict = undecided(f)
	}
	return verdict, verdict
}

func (d *Diagnosis) adopt(f *facts, verdict *finding, found []*finding) {
	d.Cause = verdict.cause
	d.Confidence = verdict.confidence
	d.Summary = verdict.summary
	d.Sites = verdict.sites
	d.Evidence = verdict.evidence
	d.Advice = verdict.advice
	d.Trend = verdict.trend
	if verdict.cause == Quota || verdict.cause == Host {
		return
	}
	// Where a second explanation is about as large, either may be the one that the user would name.
	rivalled := slices.ContainsFunc(found, func(other *finding) bool {
		return other != verdict && other.bytes > 0 && 3*other.bytes >= 2*verdict.bytes
	})
	// Who holds the card is plain from any record. The other causes rest on history, sites and tensors.
	outside := verdict.cause == Neighbour || verdict.cause == Placement
	gaps := len(d.Missing) > 0 && !outside && (verdict.cause != Growth || !f.lostSteps())
	if d.Confidence == High && (rivalled || gaps) {
		d.Confidence = Medium
	}
	if f.hiddenCache() == "PyTorch" && !outside && verdict.cause != TooLarge {
		d.Confidence = Low
	}
}

// noteOthers names the contributing causes, and returns their remedies.
func (d *Diagnosis) noteOthers(verdict, reason *finding, found []*finding) (remedies []Advice) {
	if reason != verdict {
		d.Contributing = append(d.Contributing, reason.cause)
	}
	for _, other := range found {
		// Two rules may have seen the same memory.
		same := len(other.sites) > 0 && len(reason.sites) > 0 && other.sites[0] == reason.sites[0] && other.bytes == reason.bytes
		if other == verdict || other == reason || same {
			continue
		}
		if other.aside == "" {
			// Idle pieces come with most failures, and are the cause only when nothing else is.
			if other.cause == Fragmentation && verdict.cause != Unknown {
				d.RuledOut = append(d.RuledOut, other.cause)
			}
			continue
		}
		d.Contributing = append(d.Contributing, other.cause)
		d.Evidence = append(d.Evidence, "Also: "+other.aside+".")
		if reason.batchMatters && other.batchMatters {
			remedies = append(remedies, other.advice...)
		}
	}
	return remedies
}

// fillLists makes every list an empty one in JSON, where it would be null.
func (d *Diagnosis) fillLists() {
	d.Sites = orEmpty(d.Sites)
	d.Evidence = orEmpty(d.Evidence)
	d.Advice = orEmpty(d.Advice)
	d.WillNotHelp = orEmpty(d.WillNotHelp)
	d.RuledOut = orEmpty(d.RuledOut)
	d.Contributing = orEmpty(d.Contributing)
	d.Warnings = orEmpty(d.Warnings)
	d.Ledger = orEmpty(d.Ledger)
	d.Missing = orEmpty(d.Missing)
}

func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

func undecided(f *facts) *finding {
	seen := &finding{
		cause:      Unknown,
		confidence: Low,
		summary:    "The record does not decide it.",
		sites:      f.sitesOf(f.live),
		trend:      f.trend(floorOf),
	}
	switch {
	case f.room.free != store.Unknown && f.shortfall() == 0:
		seen.evidence = append(seen.evidence, fmt.Sprintf("The request for %s failed although %s was free. "+
			"Another job may have held the card for a moment, or the driver had no piece so large.",
			size(f.request), size(f.room.spare)))
	case len(f.peers) > 0:
		seen.evidence = append(seen.evidence, "Earlier steps like this one fitted, and nothing large is seen to have changed since.")
	}
	return seen
}
