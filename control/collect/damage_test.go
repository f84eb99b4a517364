package collect

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/cgo"
	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

// sample is a segment of format 1, which every later release must read or refuse by name.
func sample(t testing.TB) []byte {
	packed, err := os.ReadFile("../../testdata/segments/v1.seg.gz")
	check(t, err)
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	check(t, err)
	segment, err := io.ReadAll(reader)
	check(t, err)
	return segment
}

func folderWith(t *testing.T, segment []byte) string {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "1.seg"), segment, 0o600))
	return dir
}

func TestTheSampleSegmentStillReads(t *testing.T) {
	t.Parallel()
	run := open(t, t.TempDir(), folderWith(t, sample(t))).Run
	state := stateAt(t, run, "oom")
	oldest := state.Blocks()[0]
	if failure := run.Final().Event; failure.Bytes != 700<<20 || run.Stack(failure.Stack).Call != "cudaMalloc" ||
		oldest.Bytes != 100<<20 || state.Len() != 59 || *run.Run.ExitCode != 1 || run.Card(0).TotalBytes != 1<<30 ||
		len(run.Process(1).Streams) != 4 || hasNote(run, "trusted") {
		t.Errorf("the failure is %+v, with %d blocks alive; the run is %+v", failure, state.Len(), run.Run)
	}
}

func TestEachThingThatASegmentLacksHasItsNote(t *testing.T) {
	t.Parallel()
	const missingAt = 44
	segment := sample(t)
	for bit := cgo.MissingBlocks; bit <= cgo.MissingShare; bit <<= 1 {
		binary.LittleEndian.PutUint32(segment[missingAt:], uint32(bit))
		if notes := complaints(open(t, t.TempDir(), folderWith(t, segment))); len(notes) != 1 || !strings.Contains(notes[0], "rocess 1 ") {
			t.Errorf("with bit %#x the notes are %q", bit, notes)
		}
	}
}

// complaints are a run's notes, less those that the sound sample has too.
func complaints(opened *Opened) []string {
	return slices.DeleteFunc(slices.Clone(opened.Run.Run.Notes), func(note string) bool {
		return strings.HasPrefix(note, "No controller") || strings.HasPrefix(note, "Some of the job's files")
	})
}

// usedWords returns the offsets of the words that are not zero. Most of a segment is room to grow.
func usedWords(segment []byte) (offsets []int) {
	for offset := 0; offset < len(segment); offset += 8 {
		if binary.LittleEndian.Uint64(segment[offset:]) != 0 {
			offsets = append(offsets, offset)
		}
	}
	return offsets
}

// readSpoiled returns the sizes of the blocks at the end of a segment's run, and whether the user is told
// that something is wrong. Whatever the segment holds, a run that is made of it must be sound.
func readSpoiled(t *testing.T, segment []byte) (sizes []uint64, warned bool) {
	opened, err := Open(t.TempDir(), folderWith(t, segment))
	if err != nil {
		return nil, true
	}
	defer opened.Close()
	check(t, opened.Verify())
	for _, moment := range []string{"first-oom", "end"} {
		if _, err := opened.Moment(moment); err != nil {
			continue
		}
		for _, block := range stateAt(t, opened.Run, moment).Blocks() {
			if block.Card != store.NoCard {
				sizes = append(sizes, block.Bytes)
			}
		}
	}
	return sizes, len(complaints(opened)) > 0
}

func TestSoakDamageNeverSilentlyChangesTheLiveSet(t *testing.T) {
	t.Parallel()
	good := sample(t)
	want, warned := readSpoiled(t, good)
	if warned {
		t.Fatal("the sound sample is complained of")
	}
	words := usedWords(good)
	random := rand.New(rand.NewPCG(9, 9))
	noticed := 0
	for round := range rig.Rounds(60) {
		segment := slices.Clone(good)
		at, bit := words[random.IntN(len(words))]+random.IntN(8), random.IntN(8)
		if round%6 == 0 {
			segment = segment[:at]
		} else {
			segment[at] ^= 1 << bit
		}
		got, warned := readSpoiled(t, segment)
		if warned {
			noticed++
		} else if !slices.Equal(got, want) {
			t.Errorf("damage at byte %d, bit %d, of %d changed the live set with no word of it", at, bit, len(segment))
		}
	}
	if noticed == 0 {
		t.Error("no damage was ever noticed")
	}
}

// A size that is changed in one place still makes sense there. Only the other places give it away.
func TestASizeThatIsChangedAnywhereIsNoticedOrHarmless(t *testing.T) {
	t.Parallel()
	good := sample(t)
	want, _ := readSpoiled(t, good)
	neverFreed, noticed := want[len(want)-1], 0
	for _, at := range usedWords(good) {
		if binary.LittleEndian.Uint64(good[at:]) != neverFreed {
			continue
		}
		segment := slices.Clone(good)
		binary.LittleEndian.PutUint64(segment[at:], 2*neverFreed)
		if got, warned := readSpoiled(t, segment); warned {
			noticed++
		} else if !slices.Equal(got, want) {
			t.Errorf("a size changed at byte %d changed the live set with no word of it", at)
		}
	}
	if noticed == 0 {
		t.Error("no change was noticed")
	}
}

// FuzzSegment takes edits of the sample, each a word's number in two bytes and its new value in eight.
func FuzzSegment(f *testing.F) {
	good := sample(f)
	words := usedWords(good)
	for word := range 20 {
		f.Add([]byte{byte(word), 0, 0xff, 0xff, 0x3f, 0, 0, 0, 0, 0}, uint32(0))
	}
	f.Fuzz(func(t *testing.T, edits []byte, cut uint32) {
		segment := slices.Clone(good)
		for ; len(edits) >= 10; edits = edits[10:] {
			copy(segment[words[int(binary.LittleEndian.Uint16(edits))%len(words)]:], edits[2:10])
		}
		readSpoiled(t, segment[:len(segment)-int(cut)%len(segment)])
	})
}
