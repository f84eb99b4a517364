package diagnose

import (
	"fmt"

	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/store"
)

// findPlacement: the job's own processes crowd the card, or a larger card stands free.
func findPlacement(f *facts) *finding {
	if crowd := findCrowd(f); crowd != nil {
		return crowd
	}
	other := f.roomiestCard()
	if other == nil || f.quotaBinds() || other.total < f.room.total+f.room.total/8 {
		return nil
	}
	gain := less(other.free, f.room.capacity()+f.room.context)
	decisive, confidence := f.blame(gain, 0)
	if !decisive {
		return nil
	}
	return &finding{
		decisive:   true,
		confidence: confidence,
		bytes:      gain,
		summary: fmt.Sprintf("The job is on a card of %s, while %s has %s free, which would hold it.",
			size(f.room.total), f.cardName(other.id), size(other.free)),
		aside:        fmt.Sprintf("%s is larger, and has %s free", f.cardName(other.id), size(other.free)),
		evidence:     []string{f.plainRequest()},
		batchMatters: true,
	}
}

func findCrowd(f *facts) *finding {
	held := f.room.siblingBytes
	if held == 0 {
		return nil
	}
	var arrived, contexts uint64
	bare := 0
	for i := range f.room.siblings {
		sibling := &f.room.siblings[i]
		if len(f.peers) > 0 && f.Run.Process(sibling.Process).Started > f.peers[0].End {
			arrived += usage(sibling)
		}
		if sibling.Layers[store.Driver].Live < usage(sibling)/4 {
			bare++
			contexts += usage(sibling)
		}
	}
	decisive, confidence := f.blame(held, arrived)
	if !decisive && !f.matters(held, 10) {
		return nil
	}
	count := text.Plural(len(f.room.siblings), "other process")
	seen := &finding{
		decisive:     decisive,
		confidence:   confidence,
		bytes:        held,
		summary:      fmt.Sprintf("The job crowds one card: %s of it is held by %s of the same job.", size(held), count),
		aside:        fmt.Sprintf("%s is held by %s of the job", size(held), count),
		sites:        f.firstUseOfCard(),
		batchMatters: true,
	}
	fix := "Run fewer processes on this card at once."
	switch other := f.roomiestCard(); {
	case 2*contexts > held:
		seen.evidence = append(seen.evidence, fmt.Sprintf("In %s that is little but a CUDA context.", text.Plural(bare, "process")))
		fix = "Keep workers off this card: have loaders return CPU tensors, and have each rank choose its card before its first CUDA call."
	case other != nil && other.free >= min(held, f.atLeast):
		seen.evidence = append(seen.evidence, fmt.Sprintf("%s has %s free.", f.cardName(other.id), size(other.free)))
		fix = "Give each process its own card: torch.cuda.set_device(rank), cudaSetDevice(rank) or CUDA_VISIBLE_DEVICES."
		if _, set := f.Run.Process(f.process.ID).Env["LOCAL_RANK"]; !set {
			fix += " LOCAL_RANK is not set here."
		}
	}
	seen.evidence = append(seen.evidence, f.plainRequest())
	seen.advice = []Advice{{Text: fix, SavesBytes: saves(held)}}
	return seen
}

// firstUseOfCard names the line at which the largest sibling came to this card, and then what it holds.
func (f *facts) firstUseOfCard() []Site {
	var first *store.StackTally
	for _, habit := range f.sibling.habits {
		if tally := &habit.tally; tally.Allocations > 0 && (first == nil || tally.First < first.First) {
			first = tally
		}
	}
	if first == nil {
		return nil
	}
	note := fmt.Sprintf("where pid %d first used the card", f.Run.Process(f.sibling.process.ID).PID)
	sites := f.notedSites([]*store.Event{{Stack: first.Stack, Bytes: f.room.siblingBytes}}, func(*siteGroup) string { return note })
	return joinSites(sites, f.sibling.sitesOf(f.sibling.live))
}
