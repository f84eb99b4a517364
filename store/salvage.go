package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
)

// found is a whole record, and where in a file it lies.
type found struct {
	*record
	at int64
}

// salvage copies every whole record of a file to a new one, with no regard for bbolt's tree or lock.
// The copy has no name, and lasts until it is closed.
func salvage(path string) (*os.File, error) {
	src, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer src.Close() //nolint:errcheck // only read
	records, err := scan(src)
	if err != nil {
		return nil, err
	}
	dst, err := namelessFile()
	if err != nil {
		return nil, err
	}
	err = fillFile(procPath(dst), func(to *filler) error {
		for _, k := range slices.SortedFunc(maps.Keys(records), key.compare) {
			if r, err := records[k].read(src); err == nil {
				if err := to.add(r); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, dst.Close())
	}
	return dst, nil
}

// snapshot copies a file that a stopped writer has locked. bbolt never overwrites what its last commit
// refers to, so the copy is that commit.
func snapshot(path string) (*os.File, error) {
	dst, err := namelessFile()
	if err != nil {
		return nil, err
	}
	if err := copyBytes(path, procPath(dst)); err != nil {
		return nil, errors.Join(err, dst.Close())
	}
	return dst, nil
}

func copyBytes(from, to string) error {
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer src.Close() //nolint:errcheck // only read
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(dst, src)
	return errors.Join(err, dst.Close())
}

func namelessFile() (*os.File, error) {
	f, err := os.CreateTemp("", "cudaguard-*")
	if err != nil {
		return nil, err
	}
	return f, os.Remove(f.Name())
}

func procPath(f *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", f.Fd()) }

// scan finds the latest whole version of each record. Free pages still hold earlier ones.
func scan(src *os.File) (map[key]found, error) {
	const stride = 1 << 20
	info, err := src.Stat()
	if err != nil {
		return nil, err
	}
	records := map[key]found{}
	failure := ErrNotRun
	buffer := make([]byte, min(stride, info.Size())+labelBytes)
	for start := int64(0); start < info.Size(); start += stride {
		n, err := src.ReadAt(buffer, start)
		if err != nil && err != io.EOF {
			return nil, err
		}
		window := buffer[:n]
		if start == 0 && !looksLikeBolt(window) && !bytes.Contains(window, []byte(recordMagic)) {
			return nil, ErrNotRun
		}
		for at := 0; ; at++ {
			skip := bytes.Index(window[at:], []byte(recordMagic))
			if at += skip; skip < 0 || at >= stride {
				break
			}
			label, err := readLabel(window[at:])
			if errors.Is(err, ErrNewer) {
				return nil, err
			}
			failure = ErrDamaged
			candidate := found{label, start + int64(at)}
			if err != nil || int64(label.size) > info.Size()-candidate.at {
				continue
			}
			if known, ok := records[label.key]; ok && known.commit >= label.commit {
				continue
			}
			if _, err := candidate.read(src); err == nil {
				records[label.key] = candidate
			}
		}
	}
	if _, ok := records[headerKey]; !ok {
		return nil, failure
	}
	return records, nil
}

// looksLikeBolt looks for bbolt's magic number, which follows the first page's header.
func looksLikeBolt(start []byte) bool {
	return len(start) >= 20 && string(start[16:20]) == "\xed\xda\x0c\xed"
}

func (f found) read(src io.ReaderAt) (*record, error) {
	value := make([]byte, labelBytes+f.size)
	if _, err := src.ReadAt(value, f.at); err != nil {
		return nil, err
	}
	r := *f.record
	return &r, r.load(value)
}
