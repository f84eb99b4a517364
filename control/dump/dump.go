// Package dump shows stored runs: the live set at a moment, the events, and the store's contents, each
// as text for people and as JSON.
package dump

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cudaguard/cudaguard/control/diagnose"
	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/store"
)

// Groupings are the values of Options.By.
var Groupings = []string{bySite, byStream, byProcess, byDevice, byRole, byNone}

const (
	bySite    = "site"
	byStream  = "stream"
	byProcess = "process"
	byDevice  = "device"
	byRole    = "role"
	byNone    = "none"
)

// Options say what to show of a run.
type Options struct {
	At    string // as replay.Run.Moment reads it
	By    string // one of Groupings; or empty, for the verdict and then the sites
	Top   *int   // how many rows; nil for a few in a table of groups, and otherwise all
	Full  bool   // with whole call stacks in text
	Name  string // what to type for the run in the commands that are suggested
	Style text.Style
}

// view is a run at one moment.
type view struct {
	Options
	run    *replay.Run
	moment replay.Moment
	state  *replay.State
	lost   bool // damage has taken the default moment, and this one stands in for it
}

func newView(run *replay.Run, options Options) (*view, error) {
	v := &view{Options: options, run: run}
	v.Name = cmp.Or(v.Name, run.Run.ID)
	var err error
	if v.moment, err = run.Moment(options.At); err == nil {
		v.state, err = run.State(v.moment)
	}
	if options.At == "" && errors.Is(err, store.ErrDamaged) {
		v.lost, err = true, nil
		v.moment, v.state = run.LastBefore(cmp.Or(v.moment.Index, run.Summary.PeakIndex))
	}
	return v, err
}

// diagnose gives no verdict where damage has taken the moment, since that would be of another.
func (v *view) diagnose() (*diagnose.Diagnosis, error) {
	if v.lost {
		what := "the moment that is usually shown"
		if v.run.Summary.OutOfMemory {
			what = "the failure that the job died of"
		}
		return nil, fmt.Errorf("the damage has taken %s, and this is the nearest earlier moment that is left", what)
	}
	return diagnose.Diagnose(v.run, v.moment)
}

// limit is how many of n rows to show, where `usual` are shown unless the user said.
func (v *view) limit(n, usual int) int {
	if v.Top != nil {
		return min(n, *v.Top)
	}
	return min(n, usual)
}

// failure is the one that the moment is about, else the final one, else nil.
func (v *view) failure() *store.Episode {
	if episode := v.moment.Episode; episode != nil && episode.Event.Op == store.Failure {
		return episode
	}
	return v.run.Final()
}

// largestFirst returns the live blocks of both layers, the older first among equals.
func (v *view) largestFirst() []*store.Event {
	blocks := slices.AppendSeq(make([]*store.Event, 0, v.state.Len()), v.state.Live())
	slices.SortFunc(blocks, func(a, b *store.Event) int {
		if a.Bytes != b.Bytes {
			return cmp.Compare(b.Bytes, a.Bytes)
		}
		return cmp.Compare(a.Birth, b.Birth)
	})
	return blocks
}

// hasTensors reports whether the tensor layer attached to any process on the card.
func (v *view) hasTensors(card store.CardID) bool {
	return slices.ContainsFunc(v.state.Holders(), func(h store.Holder) bool {
		attached := card != store.NoCard && v.run.Process(h.Process).Tensors != ""
		return h.Card == card && (attached || h.Layers[store.Tensor].Allocations > 0)
	})
}

// peakOf is the card's totals for their peaks: those so far, but of the whole run when its peak is shown,
// since each card and layer has its own.
func (v *view) peakOf(card store.CardID) store.CardTally {
	at := slices.IndexFunc(v.run.Summary.Cards, func(c store.CardTally) bool { return c.Card == card })
	if v.moment.Kind == replay.AtPeak && at >= 0 {
		return v.run.Summary.Cards[at]
	}
	return v.state.Card(card)
}

// groupKey is what the blocks of a group have in common. Only Card and the grouping's own fields are set.
type groupKey struct {
	card    store.CardID
	site    store.Site
	role    roles.Role
	process store.ProcessID
	stream  store.StreamID
}

// group is some of the blocks in use on one card. Those that tensors are carved from are in no group.
type group struct {
	groupKey
	bytes  uint64
	blocks int
	oldest *store.Event
	stacks map[store.StackID]uint64 // bytes
}

// groups returns the groups of all cards, the largest first.
func (v *view) groups(by string) ([]*group, error) {
	var inferred *roles.Roles
	if by == byRole {
		var err error
		if inferred, err = roles.Infer(v.run, v.state); err != nil {
			return nil, err
		}
	}
	var list []*group
	byKey := map[groupKey]*group{}
	for block := range v.state.Live() {
		if replay.Carved(block) {
			continue
		}
		key := groupKey{card: block.Card}
		switch by {
		case bySite:
			key.site = v.run.Site(block.Stack)
		case byRole:
			key.role = inferred.Of(block)
		case byStream:
			key.process, key.stream = block.Process, block.Stream
		case byProcess:
			key.process = block.Process
		}
		g := byKey[key]
		if g == nil {
			g = &group{groupKey: key, oldest: block, stacks: map[store.StackID]uint64{}}
			byKey[key] = g
			list = append(list, g)
		}
		g.bytes += block.Bytes
		g.blocks++
		g.stacks[block.Stack] += block.Bytes
		if block.Birth < g.oldest.Birth {
			g.oldest = block
		}
	}
	slices.SortFunc(list, func(a, b *group) int {
		return cmp.Or(cmp.Compare(b.bytes, a.bytes), cmp.Compare(a.oldest.Birth, b.oldest.Birth))
	})
	return list, nil
}

// share is one part of some bytes.
type share[K cmp.Ordered] struct {
	key   K
	bytes uint64
}

func largestShares[K cmp.Ordered](bytes map[K]uint64) []share[K] {
	var shares []share[K]
	for key, n := range bytes {
		shares = append(shares, share[K]{key, n})
	}
	slices.SortFunc(shares, func(a, b share[K]) int { return cmp.Or(cmp.Compare(b.bytes, a.bytes), cmp.Compare(a.key, b.key)) })
	return shares
}

// CardName is a card's name in views, such as "GPU 0". It is safe for a terminal.
func CardName(run *replay.Run, id store.CardID) string {
	switch card := run.Card(id); {
	case id == store.NoCard:
		return "Off the cards"
	case card.Index >= 0:
		return fmt.Sprintf("GPU %d", card.Index)
	case card.UUID != "":
		return text.Clip(text.Safe(card.UUID), 13)
	}
	return "GPU ?"
}

// Rank is the process's rank in a distributed job, or "".
func Rank(p *store.Process) string {
	return cmp.Or(p.Env["RANK"], p.Env["SLURM_PROCID"], p.Env["OMPI_COMM_WORLD_RANK"], p.Env["PMI_RANK"])
}

// ProcessName is a process's rank or number, and its pid. It is safe for a terminal.
func ProcessName(run *replay.Run, id store.ProcessID) string {
	process := run.Process(id)
	if rank := Rank(process); rank != "" {
		return fmt.Sprintf("rank %s (pid %d)", text.Safe(rank), process.PID)
	}
	return fmt.Sprintf("process %d (pid %d)", id, process.PID)
}

func streamKind(run *replay.Run, process store.ProcessID, id store.StreamID) string {
	for _, stream := range run.Process(process).Streams {
		if stream.ID == id {
			return stream.Kind
		}
	}
	return ""
}

// StreamName is a stream's id and, for the default ones, which it is.
func StreamName(run *replay.Run, process store.ProcessID, id store.StreamID) string {
	if id == store.NoStream {
		return "none"
	}
	kind := strings.TrimSuffix(streamKind(run, process, id), "created")
	return strings.TrimSpace(fmt.Sprintf("%d %s", id, text.Safe(kind)))
}

func address(e *store.Event) string { return fmt.Sprintf("%#x", e.Address) }
