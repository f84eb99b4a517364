package store

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// batch is records that go to the file together. A later one takes the place of one with the same key.
type batch map[key]*record

func (b batch) add(r *record) {
	r.size = len(r.payload)
	b[r.key] = r
}

func (b batch) sorted() []*record {
	return slices.SortedFunc(maps.Values(b), func(a, b *record) int { return a.key.compare(b.key) })
}

// thin drops chunks and checkpoints until the rest of them fit the budget, and steps down to a quarter of it.
func (b batch) thin(keep pins, budget uint64) {
	var lists [buckets][]*record
	for _, r := range b.sorted() {
		if r.key.bucket != stepBucket || r.payload != nil {
			lists[r.key.bucket] = append(lists[r.key.bucket], r)
		}
	}
	// The pages were packed by this process, so they unpack.
	steps, _ := thinSteps(lists[stepBucket], budget/4, func(k key) (*record, error) { return b[k], nil })
	for k, change := range steps.changes {
		if b[k] = change; change.payload == nil {
			delete(b, k) // only the first and the last pages can be in the file already
		}
	}
	for _, r := range chooseThinning(lists[chunkBucket], lists[checkpointBucket], keep, budget) {
		delete(b, r.key)
	}
}

// maxBacklog bounds what waits in memory while commits fail. Past it, the backlog is thinned.
const maxBacklog = 8 << 20

// committer writes batches on a goroutine of its own, so that recording never waits for a reader's lock
// or for the disk. A batch that fails is tried again with the next.
type committer struct {
	path    string
	maxSize uint64
	warn    func(error)
	wake    chan struct{}
	stopped chan struct{}

	// Only the goroutine uses these.
	thinAt     uint64 // the bytes in use at which to thin
	warnedFail bool
	warnedSize bool

	mu             sync.Mutex
	tried          sync.Cond
	queue          batch
	pins           pins
	queuedCursor   []byte
	durableCursor  []byte
	asked, settled uint64 // how many attempts have been asked for, and answered
	err            error  // of the latest attempt
}

func startCommitter(path string, maxSize uint64, warn func(error)) *committer {
	c := &committer{
		path: path, maxSize: maxSize, warn: warn, queue: batch{},
		wake: make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	c.tried.L = &c.mu
	go func() {
		defer close(c.stopped)
		for range c.wake {
			c.attempt()
		}
	}()
	return c
}

func (c *committer) submit(records batch, keep pins, cursor []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.Copy(c.queue, records)
	c.pins, c.queuedCursor = keep, slices.Clone(cursor)
	// A disk that hangs gives no error, and must not fill memory either.
	if c.asked > c.settled {
		c.shed(4 * maxBacklog)
	}
	c.ask()
}

func (c *committer) ask() {
	c.asked++
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *committer) sync() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.settled < c.asked {
		c.tried.Wait()
	}
	return c.err
}

func (c *committer) cursor() []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.durableCursor
}

func (c *committer) attempt() {
	c.mu.Lock()
	records, keep, cursor, asked := c.queue, c.pins, c.queuedCursor, c.asked
	c.queue = batch{}
	c.mu.Unlock()

	var err error
	if len(records) > 0 {
		err = c.write(c.path, records, keep)
	}
	if err != nil && !isLocked(err) {
		c.warnOnce(&c.warnedFail, fmt.Errorf("cannot write %s: %w; the job goes on, and the record may lose detail", c.path, reason(err)))
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		c.durableCursor = cursor
	} else {
		maps.Copy(records, c.queue)
		c.queue = records
		c.shed(maxBacklog)
	}
	c.settled, c.err = asked, err
	c.tried.Broadcast()
}

func (c *committer) warnOnce(warned *bool, err error) {
	if !*warned && c.warn != nil {
		*warned = true
		c.warn(err)
	}
}

// shed thins the queue to half of the limit once it is past the limit.
func (c *committer) shed(limit uint64) {
	var bytes uint64
	for _, r := range c.queue {
		bytes += uint64(r.size)
	}
	if bytes > limit {
		c.queue.thin(c.pins, limit/2)
	}
}

func (c *committer) close() error {
	err := c.sync()
	close(c.wake)
	<-c.stopped
	if err == nil {
		tidy(c.path)
		return nil
	}
	// A copy in the same folder gets round a reader that was stopped while it held the lock.
	for _, dir := range []string{filepath.Dir(c.path), os.TempDir(), "/dev/shm"} {
		if c.moveTo(dir) == nil {
			return nil
		}
	}
	return fmt.Errorf("cannot write %s: %w; the end of the run is not in it", c.path, reason(err))
}

func (c *committer) moveTo(dir string) error {
	moved := filepath.Join(dir, filepath.Base(c.path))
	place := placeNew
	if moved == c.path {
		place = os.Rename
	}
	err := publish(moved, func(draft string) error {
		if err := copyBytes(c.path, draft); err != nil {
			return err
		}
		return c.write(draft, c.queue, c.pins)
	}, place)
	if err == nil {
		c.path, c.durableCursor = moved, c.queuedCursor
	}
	return err
}
