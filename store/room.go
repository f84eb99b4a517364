package store

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
)

// A file is thinned when this much of its bound is in use, and down to that much. In per cent.
const thinFrom, thinTo, thinAtLatest = 85, 70, 95

// compactionSlack allows for the few free pages that even a compacted file has.
const compactionSlack = 8 * pageBytes

// write commits records, and keeps the file within its bound and within the disk.
func (c *committer) write(path string, records batch, keep pins) error {
	// The clock orders commits even across a compaction, which starts bbolt's own count again.
	now := uint64(time.Now().UnixNano())
	for _, r := range records {
		r.commit = now
	}
	var size, used, room, bound uint64
	// On a full disk the file has to make do with its own pages, unless it is too small to be worth that.
	cramped := func(err error) bool { return isFull(err) && size > MinRunSize }
	err := withFile(path, writing, func(f file) error {
		err := f.commit(records)
		if size, used = f.sizes(); cramped(err) {
			err = f.squeeze(records, keep)
			size, used = f.sizes()
		}
		if isFull(err) && used > 0 {
			_ = f.raw.Truncate(int64(size)) // what a failed commit took of the disk, the job may need
		}
		// Thinning and compaction take room themselves, so the file leaves as much of the disk as it takes.
		room = diskRoom(f.raw)
		bound = max(min(c.maxSize, size/2+room/2), MinRunSize)
		if err == nil && used > max(c.thinAt, bound/100*thinFrom) && f.thin(keep, bound/100*thinTo) == nil {
			// What must be kept may be more than the bound, and then there is no point in trying again soon.
			size, used = f.sizes()
			if c.thinAt = used + used/8; used <= bound/100*thinAtLatest {
				c.thinAt = min(c.thinAt, bound/100*thinAtLatest)
			}
		}
		return err
	})
	// bbolt needs unbroken runs of free pages, even to delete. A new file needs only a little room.
	if cramped(err) && rewrite(path, records, keep, min(size/3, maxBacklog)) == nil {
		return nil
	}
	if err != nil || size <= bound {
		return err
	}
	if least := used + compactionSlack; least < room && (least <= bound || size > used+used/8) {
		_ = compact(path) // the commit stands either way
	}
	if used+compactionSlack > c.maxSize {
		c.warnOnce(&c.warnedSize, fmt.Errorf("%s has outgrown --max-size: the live set, the stacks and the processes are never thinned", path))
	}
	return nil
}

func (f file) commit(records batch) error {
	return f.Update(func(tx *bolt.Tx) error { return putAll(tx, records.sorted()) })
}

// squeeze commits to a file that cannot grow. It thins the file, and if that is not enough, the records.
func (f file) squeeze(records batch, keep pins) error {
	_, used := f.sizes()
	if f.thin(keep, used/2) == nil && f.commit(records) == nil {
		return nil
	}
	size, used := f.sizes()
	fewer := maps.Clone(records)
	fewer.thin(keep, (size-used)/2)
	return f.commit(fewer)
}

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

// diskRoom is the free space where a file lies, or Unlimited if its file system does not say.
var diskRoom = func(f *os.File) uint64 {
	var disk syscall.Statfs_t
	if syscall.Fstatfs(int(f.Fd()), &disk) != nil || disk.Blocks == 0 || disk.Bavail >= 1<<40 {
		return Unlimited
	}
	return disk.Bavail * uint64(disk.Bsize)
}

// isFull also reads the text, since bbolt does not wrap the error of growing a file.
func isFull(err error) bool {
	full := []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG}
	return err != nil && slices.ContainsFunc(full, func(e syscall.Errno) bool { return strings.Contains(err.Error(), e.Error()) })
}

// tidy gives back the free pages of a finished run, unless copying it would keep the user waiting.
func tidy(path string) {
	var size, used uint64
	_ = withFile(path, writing, func(f file) error {
		size, used = f.sizes()
		return nil
	})
	if size < 32<<20 && size > used+max(used/16, compactionSlack) {
		_ = compact(path)
	}
}

// compact replaces a file by one with no free pages.
func compact(path string) error { return rewrite(path, nil, pins{}, Unlimited) }

// rewrite replaces a file by one that has its records and the changes, with chunks and checkpoints thinned
// to a budget.
func rewrite(path string, changes batch, keep pins, budget uint64) error {
	copyRecords := func(to *filler) error {
		return withFile(path, reading, func(from file) error {
			return from.View(func(tx *bolt.Tx) error {
				all, err := from.labelsWith(tx, changes)
				if err != nil {
					return err
				}
				all.thin(keep, budget)
				return from.copyTo(to, tx, all.sorted())
			})
		})
	}
	return publish(path, func(draft string) error { return fillFile(draft, copyRecords) }, os.Rename)
}

// labelsWith lists the records that the file would have after the changes.
func (f file) labelsWith(tx *bolt.Tx, changes batch) (batch, error) {
	all := batch{}
	for which := range buckets {
		labels, err := f.labels(tx, which)
		if err != nil {
			return nil, err
		}
		for _, label := range labels {
			all[label.key] = label
		}
	}
	for k, change := range changes {
		if all[k] = change; change.payload == nil {
			delete(all, k)
		}
	}
	return all, nil
}

func (f file) copyTo(to *filler, tx *bolt.Tx, records []*record) (err error) {
	for i, r := range records {
		if r.payload == nil {
			if r, err = get(tx, r.key); err != nil {
				return err
			}
		}
		err = to.add(r)
		// What every view needs goes first, where a download that was cut short still has it.
		if err == nil && r.key.bucket <= stackBucket && i+1 < len(records) && records[i+1].key.bucket != r.key.bucket {
			err = to.flush()
		}
		if err != nil {
			return err
		}
		if len(to.records) == 0 {
			f.forget()
		}
	}
	return nil
}
