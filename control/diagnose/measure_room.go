package diagnose

import (
	"cmp"
	"slices"

	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/store"
)

// room is who holds one card, seen from one process.
type room struct {
	total uint64
	limit uint64 // the most that the job may have: the card, or its quota
	free  uint64 // on the card, or Unknown
	spare uint64 // the part of free that the process could have had

	inUse, idle, context uint64         // the process's own
	siblings             []store.Holder // the largest first
	siblingBytes         uint64         // the job's other processes
	others               uint64         // other jobs

	refused bool // by a quota
	capped  bool // by the framework's own limit, without asking the driver
	ledger  []Entry
}

// capacity is the most that the process could have in use, if no piece were idle.
func (r *room) capacity() uint64 { return r.inUse + r.idle + r.spare }

// alone is what the process could have in use with the card to itself.
func (r *room) alone() uint64 { return less(r.total, r.context) }

func usage(h *store.Holder) uint64 { return h.Layers[store.Driver].Live + h.KnownOverhead() }

// measureRoom accounts for the card. A failure, if there is one, gives its exact free memory.
func (h *holding) measureRoom(failure *store.Event) room {
	r := room{total: h.Run.Card(h.card).TotalBytes, free: store.Unknown, inUse: roles.Total(h.live)}
	contextKnown := true
	var own store.Holder
	for _, holder := range h.State.Holders() {
		switch {
		case holder.Card != h.card || holder.Exited:
			continue
		case holder.Process == h.process.ID:
			own = holder
		case usage(&holder) > 0:
			r.siblings = append(r.siblings, holder)
			r.siblingBytes += usage(&holder)
		}
		contextKnown = contextKnown && holder.ContextBytes != store.Unknown
	}
	slices.SortStableFunc(r.siblings, func(a, b store.Holder) int { return cmp.Compare(usage(&b), usage(&a)) })
	r.idle = less(own.FrameworkBytes, own.Layers[store.Tensor].Live) + own.IdlePoolBytes()
	r.context = own.KnownOverhead() - own.IdlePoolBytes()
	if h.card == store.NoCard {
		return r
	}

	rest := less(r.total, r.inUse+r.idle+r.context+r.siblingBytes)
	others, sampled := h.othersAt(h.State.Time)
	if failure != nil && failure.CardFree() != store.Unknown {
		r.free = min(failure.CardFree(), rest)
		r.others = rest - r.free
	} else {
		r.others = min(others, rest)
	}
	if !contextKnown {
		// What nobody is known to hold is first of all the job's own contexts.
		guess := min(r.others, usualContext*uint64(1+len(r.siblings)))
		if sampled && others > 0 {
			guess = less(r.others, others)
		}
		r.context += guess
		r.others -= guess
	}
	r.spare = less(r.total, r.inUse+r.idle+r.context+r.siblingBytes+r.others)
	r.ledger = h.ledger(&r)
	r.applyLimits(&own)
	if failure != nil {
		h.explainRefusal(&r, failure)
	}
	return r
}

func (r *room) applyLimits(own *store.Holder) {
	r.limit = r.total
	held := r.inUse + r.idle + r.context
	if own.Quota != 0 && own.Quota < r.total {
		r.limit = own.Quota
		r.spare = min(r.spare, less(own.Quota, held+r.siblingBytes))
	}
	if own.ProcessQuota != 0 && own.ProcessQuota < r.total {
		r.limit = min(r.limit, own.ProcessQuota)
		r.spare = min(r.spare, less(own.ProcessQuota, held))
	}
}

// explainRefusal finds who said no: a quota, the framework itself, or the driver.
func (h *holding) explainRefusal(r *room, failure *store.Event) {
	r.refused = failure.Flags&store.Refused != 0 || failure.Op == store.Crossing
	askedDriver := failure.Layer == store.Driver
	for _, e := range slices.Backward(h.process.Before) {
		if e.Thread != failure.Thread {
			continue
		}
		if e.Layer == store.Tensor && e.Op != store.Free {
			break
		}
		if e.Op == store.Failure && e.Card == failure.Card {
			askedDriver = true
			r.refused = r.refused || e.Flags&store.Refused != 0
			break
		}
	}
	if !askedDriver && !r.refused && len(h.process.Before) > 0 && failure.Bytes < r.spare {
		r.capped = true
		r.spare = 0
		r.limit = r.inUse + r.idle + r.context + failure.Bytes
	}
}

func (h *holding) ledger(r *room) []Entry {
	byRole := map[roles.Role]uint64{}
	for _, block := range h.live {
		byRole[h.roles.Of(block)] += block.Bytes
	}
	tensors := h.Run.Process(h.process.ID).Tensors != ""
	var entries []Entry
	add := func(id, label string, bytes uint64) {
		if bytes > 0 || id == "free" {
			entries = append(entries, Entry{ID: id, Label: label, Bytes: bytes})
		}
	}
	for _, role := range []roles.Role{
		roles.Kept, roles.Weights, roles.Gradients, roles.OptimizerState, roles.Setup,
		roles.Activations, roles.Temporaries, roles.Library,
	} {
		label := role.Label()
		if role == roles.Temporaries && !tensors {
			label = "This step"
		}
		add(string(role), label, byRole[role])
	}
	if tensors {
		add("idle", "Cached by PyTorch, idle", r.idle)
	} else {
		add("idle", "Kept by pools, idle", r.idle)
	}
	add("context", "CUDA context", r.context)
	add("siblings", "The job's other processes", r.siblingBytes)
	add("others", "Other processes", r.others)
	add("free", "Free", r.spare)
	return entries
}
