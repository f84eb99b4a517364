package coretest

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/cudaguard/cudaguard/cgo"
	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

type block struct{ Address, Bytes uint64 }

type totals struct{ LiveBytes, Allocations, Frees uint64 }

// A model is what the log of testdata/library/model.c says, worked out plainly.
type model struct {
	made     map[uint64]map[block]string // by address: each block ever there, and its stream
	freed    map[uint64]int              // by address: how many frees finished
	freeing  map[uint64]int              // and how many had only begun
	obtained map[uint64]bool             // the sizes of allocations that had only begun
}

func readLog(path string) model {
	const threads, logBytes = 4, 64 << 20
	file := must(os.Open(path))
	defer func() { _ = file.Close() }()
	m := model{map[uint64]map[block]string{}, map[uint64]int{}, map[uint64]int{}, map[uint64]bool{}}
	for thread := range int64(threads) {
		text, _ := bufio.NewReader(io.NewSectionReader(file, thread*logBytes, logBytes)).ReadString(0)
		for line := range strings.Lines(text[:strings.LastIndexByte(text, '\n')+1]) {
			words := strings.Fields(line)
			number := must(strconv.ParseUint(words[2], 0, 64))
			switch words[1] {
			case "alloc?":
				m.obtained[number] = true
			case "alloc":
				made := block{number, must(strconv.ParseUint(words[3], 10, 64))}
				delete(m.obtained, made.Bytes)
				if m.made[number] == nil {
					m.made[number] = map[block]string{}
				}
				m.made[number][made] = words[4]
			case "free?":
				m.freeing[number]++
			case "free":
				m.freeing[number]--
				m.freed[number]++
			}
		}
	}
	return m
}

// check compares a live set with the model, allowing either outcome for each call in flight. It returns
// the program's name for each stream id.
func (m model) check(t *testing.T, live map[block]uint32) map[uint32]string {
	t.Helper()
	names, ids, occupied := map[uint32]string{}, map[string]uint32{}, map[uint64]int{}
	for b, id := range live {
		name, made := m.made[b.Address][b]
		if !made {
			if !m.obtained[b.Bytes] {
				t.Errorf("%+v is live, and was never allocated", b)
			}
			continue
		}
		occupied[b.Address]++
		if known, seen := names[id]; seen && known != name || ids[name] != 0 && ids[name] != id || (id == 0) != (name == "none") {
			t.Errorf("%+v of stream %s is counted on stream %d", b, name, id)
		}
		names[id], ids[name] = name, id
	}
	for address, blocks := range m.made {
		most := len(blocks) - m.freed[address]
		if got := occupied[address]; got > most || got < most-m.freeing[address] {
			t.Errorf("%d blocks are live at %#x, want %d", got, address, most)
		}
	}
	return names
}

// checkStreams compares the totals of each stream that still holds a block, after a run to the end.
func (m model) checkStreams(t *testing.T, live map[block]uint32, recorded map[uint32]totals) {
	t.Helper()
	names := m.check(t, live)
	byName := map[string]totals{}
	for _, blocks := range m.made {
		for b, name := range blocks {
			sum := byName[name]
			sum.Allocations++
			if _, alive := live[b]; alive {
				sum.LiveBytes += b.Bytes
			} else {
				sum.Frees++
			}
			byName[name] = sum
		}
	}
	want := map[uint32]totals{}
	for id, name := range names {
		want[id] = byName[name]
	}
	if len(recorded) != len(byName) || len(want) < 4 {
		t.Errorf("%d streams are recorded, want %d, of which %d hold blocks", len(recorded), len(byName), len(want))
	}
	maps.DeleteFunc(recorded, func(_ uint32, sum totals) bool { return sum.LiveBytes == 0 })
	if difference := cmp.Diff(want, recorded); difference != "" {
		t.Errorf("streams differ (-model +record):\n%s", difference)
	}
}

func readLedger(m *rig.Machine) (map[block]uint32, map[uint32]totals) {
	segment := must(cgo.OpenSegment(must(cgo.Segments(m.Segments))[0]))
	defer func() { _ = segment.Close() }()
	streams := must(segment.Streams())
	live, sums := map[block]uint32{}, map[uint32]totals{}
	for _, b := range must(segment.Snapshot()).Blocks {
		live[block{b.Address, b.Bytes}] = streams[b.Stream].ID
	}
	for _, stream := range streams {
		if tally := stream.Layers[store.Driver]; tally.Allocations > 0 {
			sums[stream.ID] = totals{tally.LiveBytes, tally.Allocations, tally.Frees}
		}
	}
	return live, sums
}

func readDump(t *testing.T, m *rig.Machine, run ...string) (map[block]uint32, map[uint32]totals) {
	var dump struct {
		Devices []struct {
			Streams []struct {
				ID                 uint32
				LiveBytes          uint64 `json:"live_bytes"`
				Allocations, Frees uint64
			}
		}
		Live []struct {
			Address string
			Bytes   uint64
			Stream  uint32
		}
	}
	m.Output(rig.Binary(t), append([]string{"dump", "--verify"}, run...)...)
	if err := json.Unmarshal([]byte(m.Output(rig.Binary(t), append([]string{"dump", "--at", "end", "--json"}, run...)...)), &dump); err != nil {
		t.Fatal(err)
	}
	live, sums := map[block]uint32{}, map[uint32]totals{}
	for _, b := range dump.Live {
		live[block{must(strconv.ParseUint(b.Address, 0, 64)), b.Bytes}] = b.Stream
	}
	for _, stream := range dump.Devices[0].Streams {
		if stream.Allocations > 0 {
			sums[stream.ID] = totals{stream.LiveBytes, stream.Allocations, stream.Frees}
		}
	}
	return live, sums
}

func TestRandomCallsAgreeWithAPlainModel(t *testing.T) {
	program := rig.Compile(t, source("model.c"))
	for seed := range rig.Rounds(3) {
		t.Run(fmt.Sprint("ledger, seed ", seed), func(t *testing.T) {
			m := rig.New(t)
			log := filepath.Join(m.Dir, "log")
			if result := m.Finish(preloaded(m, nil, program, fmt.Sprint(seed), "3000", log)); result.Code != 0 {
				t.Fatalf("%+v", result)
			}
			live, sums := readLedger(m)
			readLog(log).checkStreams(t, live, sums)
		})
		t.Run(fmt.Sprint("run file, seed ", seed), func(t *testing.T) {
			m := rig.New(t)
			log := filepath.Join(m.Dir, "log")
			m.Output(rig.Binary(t), "exec", program, fmt.Sprint(seed), "3000", log)
			live, sums := readDump(t, m)
			readLog(log).checkStreams(t, live, sums)
		})
	}
}

func TestAKillAtAnyMomentLeavesTheExactLiveSet(t *testing.T) {
	program := rig.Compile(t, source("model.c"))
	random := rand.New(rand.NewPCG(5, 6))
	for round := range rig.Rounds(20) {
		t.Run(fmt.Sprint(round), func(t *testing.T) {
			m := rig.New(t)
			m.Setenv("CUDAGUARD_RING_SIZE", "1MiB")
			log := filepath.Join(m.Dir, "log")
			job := preloaded(m, nil, program, fmt.Sprint(round), "0", log)
			startAll(t, []*exec.Cmd{job})
			time.Sleep(time.Duration(random.IntN(20000)) * time.Microsecond)
			kill(t, job)

			live, _ := readLedger(m)
			readLog(log).check(t, live)
			if round%5 == 4 && len(live) > 0 {
				if dumped, _ := readDump(t, m, m.Segments); !maps.Equal(dumped, live) {
					t.Errorf("dump shows %d blocks, the ledger %d", len(dumped), len(live))
				}
			}
		})
	}
}
