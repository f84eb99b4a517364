package steps

import (
	"strings"

	"github.com/cudaguard/cudaguard/store"
)

// Traits are what a stack says about the part of a program that a request comes from.
type Traits uint8

// The traits.
const (
	// Blind is a stack without frames.
	Blind Traits = 1 << iota
	// InModule is inside a module's forward, where a loop is over layers and never over steps.
	InModule
	// Building is the making, copying, moving or loading of a module.
	Building
	// Optimizer is inside an optimizer.
	Optimizer
)

// TraitsOf reads the traits of a stack from the frames that PyTorch puts in it.
func TraitsOf(stack store.Stack) Traits {
	if len(stack.Frames) == 0 {
		return Blind
	}
	// The innermost frame that says anything decides: an optimizer may call a closure that runs the model.
	for i := range stack.Frames {
		frame := &stack.Frames[i]
		switch {
		case frame.Kind == store.Backward:
			return 0
		case frame.Kind != store.Python:
		case frame.Class != "" || frame.Function == "_call_impl":
			return InModule
		case strings.Contains(frame.File, "torch/optim/") && !strings.HasSuffix(frame.File, "swa_utils.py"):
			return Optimizer
		case builds(frame):
			return Building
		}
	}
	return 0
}

func builds(frame *store.Frame) bool {
	switch frame.Function {
	case "__init__":
		return strings.Contains(frame.File, "torch/nn/modules/")
	case "_apply", "load_state_dict":
		return strings.HasSuffix(frame.File, "torch/nn/modules/module.py")
	case "__deepcopy__":
		return strings.HasSuffix(frame.File, "torch/nn/parameter.py")
	case "from_pretrained":
		return !frame.User
	case "load":
		return strings.HasSuffix(frame.File, "torch/serialization.py")
	}
	return false
}

// site is a stack under one state of autograd. Without stacks, a size stands in for the stack.
type site struct {
	stack  store.StackID
	traits Traits
	flags  store.Flags
	first  uint64 // the Index of its first request
	opens  uint32 // the training loop in whose forward part it lies
	member uint32 // the other loop in which it recurs
	alive  uint32 // how many of its blocks are

	// What the latest census found, valid while census equals that of the table.
	census             uint32
	count, start, last int32
}

func (s *site) is(traits Traits) bool { return s.traits&traits != 0 }
func (s *site) backward() bool        { return s.flags&store.InBackward != 0 }
func (s *site) recordsGraph() bool    { return s.flags == store.Grad }

const (
	autogradFlags = store.Grad | store.InBackward
	sizeBits      = 12
)

// sites numbers a process's sites. Its size is bounded by the number of the run's stacks.
type sites struct {
	stack   func(store.StackID) store.Stack
	all     []site
	byStack []uint32 // 1 + an index in all, by stack and autograd flags
	bySize  []uint32 // the same by a hash of the size, for blind stacks
	census  uint32
}

func (s *sites) of(e *store.Event) uint32 {
	flags := int(e.Flags & autogradFlags)
	key := int(e.Stack)<<2 | flags
	if key >= len(s.byStack) {
		s.byStack = append(s.byStack, make([]uint32, key+1-len(s.byStack))...)
	}
	if s.byStack[key] == 0 {
		s.byStack[key] = s.add(e, TraitsOf(s.stack(e.Stack)))
	}
	id := s.byStack[key] - 1
	if !s.all[id].is(Blind) {
		return id
	}
	if s.bySize == nil {
		s.bySize = make([]uint32, 4<<sizeBits)
	}
	key = int(e.Bytes*0x9e3779b97f4a7c15>>(64-sizeBits))<<2 | flags
	if s.bySize[key] == 0 {
		s.bySize[key] = s.add(e, Blind)
	}
	return s.bySize[key] - 1
}

// release notes the end of a block, which may be older than the table.
func (s *sites) release(e *store.Event) {
	if key := int(e.Stack)<<2 | int(e.Flags&autogradFlags); key < len(s.byStack) && s.byStack[key] != 0 {
		at := &s.all[s.byStack[key]-1]
		at.alive -= min(at.alive, 1)
	}
}

func (s *sites) add(e *store.Event, traits Traits) uint32 {
	s.all = append(s.all, site{stack: e.Stack, traits: traits, flags: e.Flags & autogradFlags, first: e.Index})
	return uint32(len(s.all))
}

// count takes a census of requests, and returns the sites that recur in the order of first appearance.
func (s *sites) count(requests []request) []uint32 {
	s.census++
	var order []uint32
	for i := range requests {
		at := &s.all[requests[i].site]
		if at.census != s.census {
			at.census = s.census
			at.count = 0
			at.start = int32(i)
			order = append(order, requests[i].site)
		}
		at.count++
		at.last = int32(i)
	}
	recurring := order[:0]
	for _, id := range order {
		if s.all[id].count > 1 {
			recurring = append(recurring, id)
		}
	}
	return recurring
}

// SharedCalls counts the outermost frames that two stacks have in common.
func SharedCalls(a, b []store.Frame) int {
	shared := 0
	for shared < len(a) && shared < len(b) {
		x, y := &a[len(a)-1-shared], &b[len(b)-1-shared]
		if x.Line != y.Line || x.Offset != y.Offset || x.File != y.File {
			break
		}
		shared++
	}
	return shared
}
