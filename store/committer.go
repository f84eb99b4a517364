package store

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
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
	if bytes <= limit {
		return
	}
	var lists [buckets][]*record
	for _, r := range c.queue.sorted() {
		lists[r.key.bucket] = append(lists[r.key.bucket], r)
	}
	for _, r := range chooseThinning(lists[chunkBucket], lists[checkpointBucket], c.pins, limit/2) {
		delete(c.queue, r.key)
	}
}

func (c *committer) write(path string, records batch, keep pins) error {
	var size, used uint64
	err := withFile(path, writing, func(f file) error {
		commit := func(tx *bolt.Tx) error {
			// The clock orders commits even across a compaction, which starts bbolt's own count again.
			now := uint64(time.Now().UnixNano())
			for _, r := range records {
				r.commit = now
			}
			return putAll(tx, records.sorted())
		}
		err := f.Update(commit)
		// On a full disk the file has to make do with its own pages, unless it is too small to be worth that.
		if size, used = f.sizes(); isFull(err) && size > MinRunSize && f.thin(keep, used/2) == nil {
			err = f.Update(commit)
		}
		if err != nil {
			return err
		}
		if size, used = f.sizes(); used > max(c.thinAt, c.maxSize/100*85) && f.thin(keep, c.maxSize/100*70) == nil {
			// What must be kept may be more than the bound, and then there is no point in trying again soon.
			size, used = f.sizes()
			if c.thinAt = used + used/8; used <= c.maxSize {
				c.thinAt = min(c.thinAt, c.maxSize/100*95)
			}
		}
		return nil
	})
	if err != nil || size <= c.maxSize {
		return err
	}
	fits := used+compactionSlack <= c.maxSize
	if fits || size > used+used/8 {
		_ = compact(path, path) // the commit stands either way
	}
	if !fits {
		c.warnOnce(&c.warnedSize, fmt.Errorf("%s has outgrown --max-size: the live set, the stacks and the processes are never thinned", path))
	}
	return nil
}

// compactionSlack allows for the few free pages that even a compacted file has.
const compactionSlack = 8 * pageBytes

// sizes returns the size of the file, and how much of that is in use.
func (f file) sizes() (size, used uint64) {
	// bbolt brings its count of free pages up to date only at the end of a writing transaction.
	if tx, err := f.Begin(true); err == nil {
		size = uint64(tx.Size())
		_ = tx.Rollback()
	}
	stats := f.Stats()
	used = size - min(size, uint64(stats.FreePageN+stats.PendingPageN)*pageBytes)
	return size + pageBytes, used
}

// isFull also reads the text, since bbolt does not wrap the error of growing a file.
func isFull(err error) bool {
	full := []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG}
	return err != nil && slices.ContainsFunc(full, func(e syscall.Errno) bool { return strings.Contains(err.Error(), e.Error()) })
}

func (c *committer) close() error {
	err := c.sync()
	close(c.wake)
	<-c.stopped
	if err == nil {
		c.tidy()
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

// tidy gives back the free pages of a finished run, unless copying it would keep the user waiting.
func (c *committer) tidy() {
	var size, used uint64
	_ = withFile(c.path, writing, func(f file) error {
		size, used = f.sizes()
		return nil
	})
	if size < 32<<20 && size > used+max(used/16, compactionSlack) {
		_ = compact(c.path, c.path)
	}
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
