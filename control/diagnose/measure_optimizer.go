package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/control/steps"
	"github.com/cudaguard/cudaguard/store"
)

// optimizer is what an optimizer needs, in multiples of the weights that it trains.
type optimizer struct {
	name string
	// state stays; scratch is what PyTorch's default implementation, over all weights at once, adds for a moment.
	state, scratch uint64
	guessed        bool
}

var (
	plainSGD   = optimizer{name: "SGD"}
	optimizers = []optimizer{
		{name: "AdamW", state: 2, scratch: 1},
		{name: "Adamax", state: 2, scratch: 1},
		{name: "NAdam", state: 2, scratch: 1},
		{name: "RAdam", state: 2, scratch: 1},
		{name: "Adam", state: 2, scratch: 1},
		{name: "Adadelta", state: 2, scratch: 2},
		{name: "Adagrad", state: 1, scratch: 2},
		{name: "RMSprop", state: 1, scratch: 1},
		{name: "Adafactor", scratch: 1},
		plainSGD,
	}
)

// findOptimizer tells which optimizer the process uses: from its frames if it has run, else from the line
// that constructs it. Failing both it assumes the commonest, which is also among the largest.
func (f *facts) findOptimizer() optimizer {
	line := f.optimizerCall()
	for _, known := range optimizers {
		if !strings.HasPrefix(line, known.name+"(") {
			continue
		}
		if known.name == plainSGD.name && strings.Contains(line, "momentum=") {
			known.name = "SGD with momentum"
			known.state = 1
		}
		if strings.Contains(line, "amsgrad=True") {
			known.state++
		}
		if strings.Contains(line, "fused=True") || strings.Contains(line, "foreach=False") {
			known.scratch = 0
		}
		return known
	}
	return optimizer{name: "Adam", state: 2, scratch: 1, guessed: true}
}

// optimizerCall returns the call in the user's source, unless an optimizer of another kind is seen to run.
func (f *facts) optimizerCall() string {
	var written, running string
	for _, same := range byStack(append(slices.Clip(f.live), f.wanted)) {
		stack := f.Run.Stack(same[0].Stack)
		written = cmp.Or(written, stack.Optimizer)
		for _, known := range optimizers {
			if f.Is(same[0], steps.Optimizer) && passesThrough(stack, "/optim/"+strings.ToLower(known.name)+".py") {
				running = known.name
			}
		}
	}
	// AdamW runs Adam's code, and SGD allocates only for momentum.
	if running != "" && !strings.HasPrefix(written, running) {
		return running + "(momentum=?)"
	}
	return written
}

func passesThrough(stack *store.Stack, file string) bool {
	return slices.ContainsFunc(stack.Frames, func(frame store.Frame) bool { return strings.HasSuffix(frame.File, file) })
}

// trained is the size of the weights that get gradients. Until a backward pass ends, that is all of them.
func (f *facts) trained() uint64 {
	if gradients := f.bytesOf(roles.Gradients); gradients > 0 && f.step.Passes > 0 && f.wanted.Flags&store.InBackward == 0 {
		return gradients
	}
	return roles.Total(f.modelWeights())
}

// addOptimizer adds the levels of the second step, for a run that has not yet paid for its gradients and
// its optimizer. Gradients are counted as there throughout, which they are unless zero_grad comes early.
func (f *facts) addOptimizer(p *profile) {
	found := f.findOptimizer()
	p.optimizer = &found
	p.later = f.laterLevels(p.levels, &found)
}

func (f *facts) laterLevels(levels []level, with *optimizer) []level {
	trained := f.trained()
	base, gradients := f.base()
	fixed := less(base.fixed, gradients+f.bytesOf(roles.OptimizerState)) + trained*(1+with.state)
	later := []level{{fixed: fixed + trained*with.scratch}}
	for _, l := range levels {
		later = append(later, level{fixed, l.perBatch})
	}
	return later
}
