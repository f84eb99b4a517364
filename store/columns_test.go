package store_test

import (
	"encoding/binary"
	"errors"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/cudaguard/cudaguard/store"
)

var update = flag.Bool("update", false, "add new columns to testdata/columns.txt")

func fullHead() *store.Head {
	code := -1
	head := &store.Head{Cursor: []byte{0, 255}, Failures: []store.Episode{{Number: 1, Event: store.Event{Address: store.Unknown}, Open: true}, {}}}
	head.Summary.PeakBytes = [3]uint64{store.Unknown, 0, 1}
	head.Run = store.Run{
		Command: []string{"", "not UTF-8: \xff", "a\x00b"}, Started: time.Unix(1_800_000_000, 1), ExitCode: &code,
		Processes: []store.Process{{ID: 1, Env: map[string]string{"RANK": "0", "": ""}}, {ID: 2, ExitCode: new(int)}},
	}
	return head
}

func TestAValueComesBackAsItWas(t *testing.T) {
	var got store.Head
	check(t, store.Unpack(store.Pack(fullHead()), &got))
	if diff := cmp.Diff(fullHead(), &got); diff != "" {
		t.Error(diff)
	}
}

func TestAFieldCanBeAddedWithoutANewFormat(t *testing.T) {
	type earlier struct{ Rows []struct{ A, C int } }
	type later struct {
		Rows  []struct{ A, B, C int }
		Notes []string
	}
	var old earlier
	check(t, store.Unpack(store.Pack(&later{[]struct{ A, B, C int }{{1, 2, 3}, {4, 5, 6}}, []string{"new"}}), &old))
	var got later
	check(t, store.Unpack(store.Pack(&old), &got))
	if diff := cmp.Diff(later{Rows: []struct{ A, B, C int }{{1, 0, 3}, {4, 0, 6}}}, got); diff != "" {
		t.Error(diff)
	}
}

// A renamed field would read as zero in every file that users have.
func TestNoStoredFieldIsRenamed(t *testing.T) {
	const path = "testdata/columns.txt"
	now, frozen := store.StoredNames(), strings.Split(strings.TrimSpace(string(read(t, path))), "\n")
	for i := range now {
		now[i] = strings.TrimSpace(now[i])
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(now, frozen))))
	if *update {
		check(t, os.WriteFile(path, []byte(strings.TrimSpace(strings.Join(all, "\n"))+"\n"), 0o644))
		return
	}
	for _, name := range all {
		if !slices.Contains(now, name) {
			t.Errorf("the column %q is gone, but files have it", name)
		} else if !slices.Contains(frozen, name) {
			t.Errorf("the column %q is new; run this test with -update", name)
		}
	}
}

func TestAFalseLengthIsRefused(t *testing.T) {
	length := binary.AppendUvarint(nil, 2<<20) // a million rows, and no column of theirs
	rows := store.Deflate(slices.Concat([]byte{0, byte(len(length))}, length))
	frame := []byte{0x28, 0xb5, 0x2f, 0xfd, 0xa0, 0, 0, 0, 0x20, 1, 0, 0} // zstd's header for 512 MiB
	for _, packed := range [][]byte{rows, frame} {
		capped(t, 4, func() {
			if err := store.Unpack(packed, new([]store.Slice)); !errors.Is(err, store.ErrMalformed) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func FuzzValue(f *testing.F) {
	plain, err := store.Inflate(store.Pack(fullHead()))
	check(f, err)
	f.Add(plain)
	f.Add(plain[:len(plain)/2])
	f.Fuzz(func(t *testing.T, plain []byte) {
		var head, again store.Head
		var err error
		capped(t, 128, func() { err = store.Unpack(store.Deflate(plain), &head) })
		if err != nil {
			return
		}
		check(t, store.Unpack(store.Pack(&head), &again))
		if !slices.Equal(store.Pack(&head), store.Pack(&again)) {
			t.Error(cmp.Diff(head, again))
		}
	})
}
