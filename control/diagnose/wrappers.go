package diagnose

import (
	"slices"

	"github.com/cudaguard/cudaguard/control/steps"
	"github.com/cudaguard/cudaguard/store"
)

// A wrapper is a function of the user's, such as xmalloc, that allocates on one line for several callers.
// Its line is the site of everything, so the line that calls it is the one to name.

type place struct {
	file string
	line int
}

type function struct{ file, name string }

// callGraph is how a process's allocating lines call each other.
type callGraph struct {
	lines   map[function]map[int]bool
	callers map[place]map[place]bool
}

// ownCalls returns the lines of the user's code in a stack, innermost first. Of several frames on one
// line, as a comprehension has, the outermost stands for it.
func ownCalls(stack *store.Stack) []*store.Frame {
	var calls []*store.Frame
	for i := range stack.Frames {
		frame := &stack.Frames[i]
		if !frame.User || frame.Line == 0 || frame.File == "<string>" {
			continue
		}
		if n := len(calls); n > 0 && placeOf(calls[n-1]) == placeOf(frame) {
			calls = calls[:n-1]
		}
		calls = append(calls, frame)
	}
	return calls
}

func placeOf(frame *store.Frame) place { return place{frame.File, frame.Line} }

func (g *callGraph) add(stack *store.Stack) {
	calls := ownCalls(stack)
	for i, frame := range calls {
		include(g.lines, function{frame.File, frame.Function}, frame.Line)
		if i > 0 {
			include(g.callers, placeOf(calls[i-1]), placeOf(frame))
		}
	}
}

func include[K, V comparable](sets map[K]map[V]bool, key K, value V) {
	if sets[key] == nil {
		sets[key] = map[V]bool{}
	}
	sets[key][value] = true
}

func (g *callGraph) isWrapper(frame *store.Frame) bool {
	return len(g.lines[function{frame.File, frame.Function}]) == 1 && len(g.callers[placeOf(frame)]) > 1
}

func (h *holding) callGraph() *callGraph {
	if h.calls == nil {
		h.calls = &callGraph{map[function]map[int]bool{}, map[place]map[place]bool{}}
		for stack := range h.habits {
			h.calls.add(h.Run.Stack(stack))
		}
	}
	return h.calls
}

// siteOf returns the line to name for a stack. If that is not the one that allocates, it also returns the
// wrapper that does.
func (h *holding) siteOf(id store.StackID) (site store.Site, wrapper *store.Frame) {
	site = h.Run.Site(id)
	if !site.User || site.Backward || h.Traits(id)&(steps.InModule|steps.Optimizer) != 0 {
		return site, nil
	}
	calls := ownCalls(h.Run.Stack(id))
	outside := slices.IndexFunc(calls, func(frame *store.Frame) bool { return !h.callGraph().isWrapper(frame) })
	if outside <= 0 {
		return site, nil
	}
	caller := store.Stack{Frames: []store.Frame{*calls[outside]}}
	return caller.Site(), calls[0]
}

// callerOf returns the user's next line out from a stack's site. Past a model's own modules it goes to
// the line that runs the model.
func callerOf(stack *store.Stack, site *store.Frame) *store.Frame {
	calls := ownCalls(stack)
	calls = calls[1+slices.IndexFunc(calls, func(frame *store.Frame) bool { return placeOf(frame) == placeOf(site) }):]
	if len(calls) == 0 {
		return nil
	}
	return calls[max(slices.IndexFunc(calls, func(frame *store.Frame) bool { return frame.Class == "" }), 0)]
}
