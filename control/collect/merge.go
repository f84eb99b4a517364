package collect

import (
	"container/heap"
	"math"
	"time"

	"github.com/cudaguard/cudaguard/cgo"
	"github.com/cudaguard/cudaguard/store"
)

// sequence is the run's one order of events.
type sequence struct {
	index   uint64        // of the next event
	time    time.Duration // of the last one
	ceiling time.Duration // no event is dated later than this
	batch   []store.Event // not yet given to the recorder
	waiting byTime
}

// byTime is a heap of the processes that have something to record, by when that happened.
type byTime []*process

func (h byTime) Len() int           { return len(h) }
func (h byTime) Less(i, j int) bool { return h[i].due < h[j].due }
func (h byTime) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *byTime) Push(p any)        { *h = append(*h, p.(*process)) }

func (h *byTime) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// runnerUp is when the second process in the heap is due.
func (h byTime) runnerUp() time.Duration {
	due := time.Duration(math.MaxInt64)
	for _, p := range h[1:min(len(h), 3)] {
		due = min(due, p.due)
	}
	return due
}

// drain records the events from before the watermark, in order of time.
// Later ones wait for the next round, because a process that was looked at earlier may precede them.
func (c *Collector) drain(watermark time.Duration) {
	c.ceiling = watermark
	c.pace.begin(time.Now())
	for _, p := range c.processes {
		c.look(p)
	}
	c.dateExits()
	for _, p := range c.processes {
		if c.prepare(p) {
			heap.Push(&c.waiting, p)
		}
	}
	for len(c.waiting) > 0 {
		p := c.waiting[0]
		switch {
		case len(p.repairs) > 0:
			c.applyRepair(p)
		case len(p.queue) > 0:
			c.translate(p, c.waiting.runnerUp())
		default:
			c.end(p)
		}
		if c.prepare(p) {
			heap.Fix(&c.waiting, 0)
		} else {
			heap.Pop(&c.waiting)
		}
	}
	c.flush()
}

// prepare says whether the process has more to record in this round, and sets when that happened.
func (c *Collector) prepare(p *process) bool {
	if p.ended {
		return false
	}
	if len(p.repairs) == 0 && len(p.queue) == 0 && p.next <= p.last {
		c.refill(p)
	}
	switch {
	case len(p.repairs) > 0:
		p.due = p.repairs[0].time
	case len(p.queue) > 0:
		p.due = p.when(p.queue[0].Time)
		return p.due <= c.ceiling || p.next <= p.overdue
	default:
		p.due = p.endedAt
		return p.dead && (p.due <= c.ceiling || p.endOverdue)
	}
	return true
}

// dateExits dates the ends of the processes that have just been found dead. Only one that called exit says
// when. The others are taken to have gone together, as when a job is killed, and not before a failure
// that they may have had a part in.
func (c *Collector) dateExits() {
	var latest time.Duration
	var dead []*process
	for _, p := range c.processes {
		if p.header.LastFailure != 0 {
			latest = max(latest, p.when(p.header.LastFailure))
		}
		if !p.dead || p.ended {
			continue
		}
		dead = append(dead, p)
		if p.header.ExitedAt == 0 && p.segment != nil {
			if last, _ := p.segment.Events(max(p.last, 1), make([]cgo.Event, 1)); len(last) == 1 {
				latest = max(latest, p.when(last[0].Time))
			}
		}
	}
	for _, p := range dead {
		p.endedAt = max(p.seenAlive, latest)
		if p.header.ExitedAt != 0 {
			p.endedAt = max(p.seenAlive, p.when(p.header.ExitedAt))
		}
		for _, heir := range c.processes {
			if p.header.Share != 0 && heir.header.Share == p.header.Share && heir.header.Started > p.header.Started {
				p.endedAt = min(p.endedAt, heir.when(heir.header.Started))
			}
		}
	}
}

// advance moves the run's time on to a moment, if that is later.
func (s *sequence) advance(to time.Duration) {
	if to-s.time >= time.Millisecond && to > s.time {
		s.time = max(s.time, min(to, s.ceiling).Truncate(time.Millisecond))
	}
}

// emit appends an event to the run, and returns it with its Index and Time set.
func (c *Collector) emit(event *store.Event) *store.Event {
	const batchSize = 1024
	if len(c.batch) == batchSize {
		c.flush()
	}
	c.batch = append(c.batch, *event)
	added := &c.batch[len(c.batch)-1]
	added.Index, added.Time = c.index, c.time
	c.index++
	return added
}

func (c *Collector) flush() {
	if len(c.batch) > 0 {
		c.recorder.Add(c.batch)
		c.batch = c.batch[:0]
		c.changed = true
	}
}
