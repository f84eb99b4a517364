package diagnose

import (
	"math"
	"slices"
	"strings"

	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/control/steps"
	"github.com/cudaguard/cudaguard/store"
)

// A job that dies part of the way through its first forward pass has not shown how much the rest needs.
// But its weights list all of its layers, and its requests say how many of those have run. What the first
// layers kept, in proportion to their widths, gives an estimate for the others.

const (
	smallestBlock = 512
	elementBytes  = 4
)

// layer is one matrix of weights.
type layer struct {
	matrix uint64
	width  float64 // the bytes of one row of its output: those of its bias, where it has one
}

// progress is how far a forward pass has come.
type progress struct {
	layers, embeddings int
	convolutions       []uint64 // their outputs
	narrowest          uint64   // the smallest output of a linear layer or an embedding
}

// modelWeights returns the weights. Before any gradient, those of a model that is no module look like
// the rest of the set-up.
func (f *facts) modelWeights() []*store.Event {
	if weights := f.withRole(f.live, roles.Weights); 2*roles.Total(weights) >= f.bytesOf(roles.Setup) || len(weights) > 2 {
		return weights
	}
	return roles.Where(f.withRole(f.live, roles.Weights, roles.Setup), func(b *store.Event) bool { return b.Layer == store.Tensor })
}

// restOfForward estimates what the step would add to the request that failed, up to the start of its
// backward pass.
func (f *facts) restOfForward(events []store.Event) (bytes uint64, known bool) {
	weights := roles.Sizes(f.modelWeights())
	done := f.progress(append(f.requestsIn(events), f.wanted), weights)
	layers := layersOf(weights, done.embeddings)
	if done.layers == 0 || len(layers) == 0 {
		return 0, false
	}
	if earlier, _ := f.earlierRun(); len(earlier) > 0 {
		layers = slices.Repeat(layers, (done.layers+len(layers)-1)/len(layers))
	}
	// The inputs, which come before the first module, are not made again by each layer.
	asked := f.asked()
	asked = asked[max(slices.IndexFunc(asked, func(b *store.Event) bool { return f.Is(b, steps.InModule) }), 0):]
	var kept, largest uint64
	for _, block := range asked {
		if f.roles.Of(block) != roles.Weights {
			kept += block.Bytes
			largest = max(largest, block.Bytes)
		}
	}
	// The first gradients come while everything is still held.
	overlap := 2 * float64(largest)
	if done.expands() {
		// A decoder joins its input to a skip connection, which doubles the largest block and its gradient.
		overlap *= 2
	}
	if done.layers >= len(layers) {
		if f.Is(f.wanted, steps.InModule) {
			// The loss is still to come, and has the last output three more times with their gradients.
			overlap = max(overlap, 3*float64(f.request))
		}
		return uint64(min(overlap, absurd)), true
	}
	sizes := outputSizes(layers, done.convolutions)
	rest := sizes[done.layers:]
	if len(done.convolutions) == 0 && done.narrowest > 0 {
		// The last layer's output is the loss's input, and is there four times over with their gradients.
		perWidth := float64(done.narrowest) / slices.Min(sizes[:done.layers])
		overlap = max(overlap, 4*rest[len(rest)-1]*perWidth)
		rest = rest[:len(rest)-1]
	}
	return uint64(min(float64(kept)*sum(rest)/sum(sizes[:done.layers])+overlap, absurd)), true
}

// earlierRun returns what is left of a pass through every layer, if another line has since begun a second
// in the first step. It also reports whether the two began with outputs of one size.
func (f *facts) earlierRun() (saved []*store.Event, alike bool) {
	if len(f.peers) > 0 || f.step.Passes > 0 || !f.Is(f.wanted, steps.InModule) {
		return nil, false
	}
	inModel := roles.Where(f.requests(), func(e *store.Event) bool { return f.Is(e, steps.InModule) })
	second := inModel[slices.IndexFunc(inModel, func(e *store.Event) bool { return slices.Equal(f.callsOfModel(e), f.callsOfModel(f.wanted)) })]
	weights := roles.Sizes(f.modelWeights())
	done := f.progress(f.requestsIn(f.process.Between(f.step.First, second.Birth)), weights)
	if second == inModel[0] || done.layers < len(layersOf(weights, done.embeddings)) {
		return nil, false
	}
	saved = roles.Where(f.fresh, func(b *store.Event) bool { return b.Birth < second.Birth && f.Is(b, steps.InModule) })
	return saved, roles.SameSize(inModel[0].Bytes, second.Bytes)
}

// isUnrolled reports whether the forward pass has been through its layers many times, as over the time
// steps of a sequence. Nothing says how many are to come.
func (f *facts) isUnrolled(events []store.Event) bool {
	const several = 4
	weights := roles.Sizes(f.modelWeights())
	done := f.progress(append(f.requestsIn(events), f.wanted), weights)
	return len(weights) > 0 && done.layers > several*len(weights)
}

func sum(values []float64) float64 {
	var total float64
	for _, value := range values {
		total += value
	}
	return total
}

// layersOf splits weights, in the order that they were made, into matrices and the vectors that follow.
func layersOf(weights []uint64, embeddings int) []layer {
	var layers []layer
	vectors := map[uint64]int{}
	usual := uint64(0)
	afterMatrix := false
	for _, bytes := range weights {
		var last uint64
		if len(layers) > 0 {
			last = layers[len(layers)-1].matrix
		}
		isVector := bytes <= smallestBlock || bytes <= 64<<10 && bytes <= last/8 || afterMatrix && bytes <= min(last/128, 1<<20)
		switch {
		case !isVector:
			layers = append(layers, layer{matrix: bytes})
		case afterMatrix:
			layers[len(layers)-1].width = float64(bytes)
		}
		if isVector {
			vectors[bytes]++
			if vectors[bytes] > vectors[usual] {
				usual = bytes
			}
		}
		afterMatrix = !isVector
	}
	// A language model that ends in a norm gets its logits from its embedding.
	if embeddings > 0 && len(layers) > 1 && weights[len(weights)-1] == usual && vectors[usual] > 2 {
		layers = append(layers, layer{matrix: layers[0].matrix})
	}
	for i := range layers {
		switch l := &layers[i]; {
		case i < embeddings && usual > 0:
			l.width = float64(usual)
		case l.width == 0 && usual > smallestBlock:
			l.width = float64(l.matrix) * elementBytes / float64(usual)
		case l.width == 0:
			l.width = math.Sqrt(float64(l.matrix) * elementBytes)
		}
	}
	return layers
}

// outputSizes returns the layers' outputs relative to each other.
func outputSizes(layers []layer, convolutions []uint64) []float64 {
	widths := make([]float64, len(layers))
	for i, l := range layers {
		widths[i] = l.width
		if len(convolutions) > 0 && l.width <= smallestBlock {
			// Rounding hides a short bias; a 3x3 kernel between equal channels would give this.
			widths[i] = min(smallestBlock, math.Sqrt(float64(l.matrix)*elementBytes/9))
		}
	}
	if len(convolutions) == 0 || len(layers) < 2 {
		return widths
	}
	widths[0] = max(widths[0], widths[1])
	// Networks halve each side of an image as they double its channels, unless this one is seen not to.
	seen := min(len(convolutions), len(widths))
	if widths[seen-1] >= 1.5*widths[0] && ratio(convolutions[seen-1], convolutions[0]) >= 0.8*widths[seen-1]/widths[0] {
		return widths
	}
	sizes := make([]float64, len(widths))
	for i := range widths {
		stage := max(widths[0], min(slices.Max(widths[:i+1]), slices.Max(widths[i:])))
		sizes[i] = widths[i] / (stage * stage)
	}
	return sizes
}

// progress counts the layers with weights that have run, by the kinds of module in the stacks.
func (f *facts) progress(requests []*store.Event, weights []uint64) progress {
	alive := map[uint64]bool{}
	for _, block := range f.asked() {
		alive[block.Birth] = true
	}
	halves := make([]uint64, len(weights))
	for i, bytes := range weights {
		halves[i] = bytes / 2
	}
	slices.Sort(halves)

	var done progress
	for len(requests) > 0 {
		class, chained := f.moduleOf(requests[0])
		n := 1
		for n < len(requests) && f.sameModuleCall(requests[0], requests[n]) {
			n++
		}
		// Layers in a Sequential with nothing but in-place activations between them share one stack.
		// Each leaves one output; a copy of its weights in half precision is not one.
		outputs := roles.Where(requests[:n], func(e *store.Event) bool { return alive[e.Birth] && e.Bytes > 64<<10 && !isAmong(halves, e.Bytes) })
		if !chained || len(outputs) == 0 {
			outputs = requests[n-1 : n]
		}
		for _, output := range outputs {
			done.add(class, output.Bytes)
		}
		requests = requests[n:]
	}
	if done.layers == 0 {
		// Without modules: a loop over layers leaves one block of a site for each.
		for _, blocks := range byStack(f.asked()) {
			if len(blocks) > 1 {
				done.layers = max(done.layers, len(blocks))
			}
		}
	}
	return done
}

// expands reports whether the convolutions' outputs have shrunk and begun to grow again, as a U-Net's do.
func (p *progress) expands() bool {
	if len(p.convolutions) == 0 {
		return false
	}
	smallest := slices.Min(p.convolutions)
	return p.convolutions[0] >= 4*smallest && p.convolutions[len(p.convolutions)-1] >= 2*smallest
}

func (p *progress) add(class string, output uint64) {
	switch {
	case class == "MultiheadAttention":
		p.layers += 2
	case class == "Linear" || class == "Embedding" || class == "Conv1D":
		p.layers++
		if class == "Embedding" {
			p.embeddings++
		}
		if p.embeddings < 2 && (p.narrowest == 0 || output < p.narrowest) {
			p.narrowest = output
		}
	case strings.HasPrefix(class, "Conv") && strings.HasSuffix(class, "d"):
		p.layers++
		p.convolutions = append(p.convolutions, output)
	}
}

// moduleOf returns the innermost kind of module in a request's stack, and whether a Sequential called it.
func (f *facts) moduleOf(e *store.Event) (class string, chained bool) {
	for _, frame := range f.Run.Stack(e.Stack).Frames {
		if frame.Class == "" {
			continue
		}
		if class != "" {
			return class, frame.Class == "Sequential"
		}
		class = frame.Class
	}
	return class, false
}

func (f *facts) sameModuleCall(a, b *store.Event) bool {
	callers := func(e *store.Event) (string, []store.Frame) {
		frames := f.Run.Stack(e.Stack).Frames
		at := slices.IndexFunc(frames, func(frame store.Frame) bool { return frame.Class != "" })
		if at < 0 {
			return "", frames
		}
		return frames[at].Class, frames[at+1:]
	}
	classA, callersA := callers(a)
	classB, callersB := callers(b)
	return classA == classB && slices.Equal(callersA, callersB)
}
