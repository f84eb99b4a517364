package diagnose

import (
	"errors"
	"slices"

	"github.com/cudaguard/cudaguard/control/blocks"
	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/control/scene"
	"github.com/cudaguard/cudaguard/control/steps"
	"github.com/cudaguard/cudaguard/store"
)

// absurd is more than any request means, and keeps sums of requests from overflowing.
const absurd = 1 << 56

// holding is what one process has in use on one card, and how it came to.
type holding struct {
	*scene.Scene
	roles   *roles.Roles
	process *scene.Process
	card    store.CardID

	step  *store.Step  // the row under way
	peers []store.Step // the earlier rows of its loop

	live, old, fresh []*store.Event // in use: all, those made before this step, and those made in it
	habits           map[store.StackID]*habit
	calls            *callGraph // nil until it is needed
	// wanted is the request that failed, if one did. It stands in lists of blocks as the one to come.
	wanted *store.Event
}

// facts are the measurements of one failure that the rules share.
type facts struct {
	*holding
	episode *store.Episode
	failure *store.Event
	request uint64

	room    room
	cache   blocks.Cache
	profile profile
	growth  growth
	outlier outlier
	changes changes

	// sibling is the job's largest other process on the card, if there is one.
	sibling       *holding
	siblingGrowth growth

	atLeast uint64 // what the process has in use, with the request
	need    uint64 // an estimate of what it would have at the peak of this step
}

func measure(run *replay.Run, episode *store.Episode) (*facts, error) {
	state, err := run.At(episode.Event.Index)
	if errors.Is(err, replay.ErrThinned) {
		state, err = run.Near(episode.Event.Index)
	}
	if err != nil {
		return nil, err
	}
	s, err := scene.Load(run, state)
	if err != nil {
		return nil, err
	}
	f := &facts{episode: episode, failure: &episode.Event, request: min(episode.Event.Bytes, absurd)}
	wanted := episode.Event
	wanted.Birth = wanted.Index
	wanted.Born = wanted.Time
	wanted.Bytes = f.request

	f.holding = newHolding(s, roles.In(s), wanted.Process, wanted.Card, &wanted)
	f.room = f.measureRoom(f.failure)
	if f.failure.Flags&store.Context != 0 {
		f.request = f.contextSize()
		wanted.Bytes = f.request
	}
	f.cache = blocks.Map(f.process.Live, wanted.Process, wanted.Card)
	f.atLeast = f.room.inUse + f.request
	f.growth = f.measureGrowth()
	f.profile = f.measureProfile()
	f.need = max(f.atLeast, f.profile.peak())
	f.outlier = f.measureOutlier()
	f.changes = f.measureChanges()
	if len(f.room.siblings) > 0 {
		f.sibling = newHolding(s, f.roles, f.room.siblings[0].Process, f.card, nil)
		f.siblingGrowth = f.sibling.measureGrowth()
	}
	return f, nil
}

// grower returns the process on the card that has grown the most, which need not be the one that failed.
func (f *facts) grower() (*holding, *growth) {
	if f.siblingGrowth.bytes > f.growth.bytes {
		return f.sibling, &f.siblingGrowth
	}
	return f.holding, &f.growth
}

func newHolding(s *scene.Scene, r *roles.Roles, process store.ProcessID, card store.CardID, wanted *store.Event) *holding {
	h := &holding{Scene: s, roles: r, process: s.Process(process), card: card, wanted: wanted}
	h.step = h.process.Current()
	for _, row := range h.process.Rows[:max(len(h.process.Rows)-1, 0)] {
		if row.Loop == h.step.Loop && row.Kind != store.Setup && row.On(card) != nil {
			h.peers = append(h.peers, row)
		}
	}
	for i := range h.process.Live {
		block := &h.process.Live[i]
		if block.Card != card || !steps.InUse(block) {
			continue
		}
		h.live = append(h.live, block)
		if block.Birth < h.step.First || block.Flags&store.Restored != 0 {
			h.old = append(h.old, block)
		} else {
			h.fresh = append(h.fresh, block)
		}
	}
	h.habits = h.measureHabits()
	return h
}

// asked is this step's live blocks, and the request that failed.
func (h *holding) asked() []*store.Event {
	if h.wanted == nil {
		return h.fresh
	}
	return append(slices.Clip(h.fresh), h.wanted)
}

// requests returns all that this step has asked of the card, freed or not, with the request that failed.
func (f *facts) requests() []*store.Event {
	return append(f.requestsIn(f.process.Between(f.step.First, f.State.Index)), f.wanted)
}

func (h *holding) requestsIn(events []store.Event) []*store.Event {
	return roles.Where(pointers(events), func(e *store.Event) bool { return scene.IsRequest(e) && e.Card == h.card })
}

func (h *holding) withRole(from []*store.Event, wanted ...roles.Role) []*store.Event {
	return roles.Where(from, func(b *store.Event) bool { return slices.Contains(wanted, h.roles.Of(b)) })
}

func (h *holding) bytesOf(wanted ...roles.Role) uint64 {
	return roles.Total(h.withRole(h.live, wanted...))
}

// stepsDone reports whether the process has finished a step of any loop.
func (h *holding) stepsDone() bool {
	rows := h.process.Rows
	return slices.ContainsFunc(rows[:max(len(rows)-1, 0)], func(row store.Step) bool { return row.Kind != store.Setup })
}

// deficit is how much the step needs beyond all that the process can have, idle pieces included.
func (f *facts) deficit() uint64 { return less(f.need, f.room.capacity()) }

// shortfall is how much more had to be free for the one request. Allocators take a small request's block
// from the driver in a larger piece, so it can fail with more than its own size free.
func (f *facts) shortfall() uint64 {
	const largestPiece = 32 << 20
	if f.request > f.room.spare {
		return f.request - f.room.spare
	}
	return less(f.request+largestPiece, f.room.spare)
}

// covers reports whether the step would have fitted with so many more bytes, and whether that is enough
// of the card to be a reason and not a rounding error.
func (f *facts) covers(bytes uint64) bool {
	return bytes >= f.deficit() && f.matters(bytes, 100)
}

// matters reports whether bytes are at least one in so many parts of what the job may use.
func (f *facts) matters(bytes, parts uint64) bool { return bytes > 0 && bytes >= f.room.limit/parts }

// outweighsIdle reports whether so many bytes explain the failure better than idle pieces do.
func (f *facts) outweighsIdle(bytes uint64) bool { return f.deficit() > 0 || 3*bytes >= f.room.idle }

// less subtracts, and stops at zero.
func less(a, b uint64) uint64 { return a - min(a, b) }

func median(values []uint64) uint64 {
	if len(values) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(values))
	return sorted[(len(sorted)-1)/2]
}

func ratio(a, b uint64) float64 { return float64(a) / float64(max(b, 1)) }

// confidenceIf is High if the evidence is clear, and Medium otherwise.
func confidenceIf(clear bool) Confidence {
	if clear {
		return High
	}
	return Medium
}
