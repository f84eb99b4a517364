package export

import (
	"bufio"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/cudaguard/cudaguard/control/text"
)

// traceWriter streams the Trace Event Format, which Perfetto and chrome://tracing read. Its events need
// not be in order of time.
type traceWriter struct {
	out     *bufio.Writer
	started bool
	lanes   map[lane]track
}

// track is a thread of a process, as the format has it.
type track struct{ pid, tid int }

// process is the track of what belongs to a process as a whole: counters, instants and overlapping slices.
func process(pid int) track { return track{pid, pid} }

type lane struct {
	pid  int
	name string
}

// firstLane is above every pid, since Perfetto takes a thread with a process's number for that process.
const firstLane = 1 << 24

// quoted makes a user's string a JSON string that is also safe to show.
func quoted(s string) string {
	encoded, _ := json.Marshal(text.Safe(s)) // a string always encodes
	return string(encoded)
}

// event writes one. Its name is quoted, and `rest` is further members, each after a comma.
func (t *traceWriter) event(phase byte, on track, at time.Duration, name string, rest []byte) {
	line := t.out.AvailableBuffer()
	if t.started {
		line = append(line, ',')
	}
	t.started = true
	line = append(append(line, "\n{\"ph\":\""...), phase)
	line = strconv.AppendInt(append(line, `","pid":`...), int64(on.pid), 10)
	line = strconv.AppendInt(append(line, `,"tid":`...), int64(on.tid), 10)
	line = strconv.AppendInt(append(line, `,"ts":`...), at.Microseconds(), 10)
	if nanos := int(at % time.Microsecond); nanos > 0 {
		line = append(line, '.', '0'+byte(nanos/100), '0'+byte(nanos/10%10), '0'+byte(nanos%10))
	}
	line = append(append(line, `,"name":`...), name...)
	_, _ = t.out.Write(append(append(line, rest...), '}'))
}

func (t *traceWriter) nameProcess(pid int, name string, order int) {
	t.event('M', process(pid), 0, `"process_name"`, fmt.Appendf(nil, `,"args":{"name":%s}`, quoted(name)))
	t.event('M', process(pid), 0, `"process_sort_index"`, fmt.Appendf(nil, `,"args":{"sort_index":%d}`, order))
}

// lane returns a named track of a process, on which slices must nest.
func (t *traceWriter) lane(pid int, name string) track {
	on, known := t.lanes[lane{pid, name}]
	if !known {
		on = track{pid, firstLane + len(t.lanes)}
		t.lanes[lane{pid, name}] = on
		t.event('M', on, 0, `"thread_name"`, fmt.Appendf(nil, `,"args":{"name":%s}`, quoted(name)))
	}
	return on
}

func (t *traceWriter) slice(on track, from, until time.Duration, name string, args map[string]any) {
	t.event('X', on, from, quoted(name), withArgs(fmt.Appendf(nil, `,"dur":%d`, max(until-from, 0).Microseconds()), args))
}

func (t *traceWriter) instant(pid int, at time.Duration, name string, args map[string]any) {
	t.event('i', process(pid), at, quoted(name), withArgs([]byte(`,"s":"p"`), args))
}

func withArgs(rest []byte, args map[string]any) []byte {
	if len(args) == 0 {
		return rest
	}
	encoded, _ := json.Marshal(args) // they are numbers and strings
	return append(append(rest, `,"args":`...), encoded...)
}

// counter is a number of bytes over time. Perfetto names its track by its name and "bytes".
type counter struct {
	pid   int
	name  string // quoted
	value uint64
	known bool
}

// set writes the counter's value, if it has changed.
func (t *traceWriter) set(c *counter, at time.Duration, value uint64) {
	if c.known && c.value == value {
		return
	}
	c.value, c.known = value, true
	var room [48]byte
	t.event('C', process(c.pid), at, c.name, append(strconv.AppendUint(append(room[:0], `,"args":{"bytes":`...), value, 10), '}'))
}

// clock gives each event an instant of its own. The record has their exact order, but their times only
// to the millisecond, and a viewer would hide a peak that lasted no time.
type clock struct {
	milli, now time.Duration
}

func (c *clock) tick(t time.Duration) time.Duration {
	switch {
	case t > c.milli:
		c.milli, c.now = t, t
	case c.now-c.milli < 900*time.Microsecond:
		c.now += time.Microsecond
	case c.now-c.milli < time.Millisecond-1:
		c.now++
	}
	return c.now
}
