package collect

import "time"

// How long to wait between polls. Waking costs far more than looking, and takes a core from the job. But a
// ring of the default size holds only a fifth of a second at five million events a second.
const (
	busyPoll = time.Millisecond
	idlePoll = 50 * time.Millisecond
	restPoll = 125 * time.Millisecond

	restAfter = 2 * time.Second // without an event
)

// pace decides when to poll next.
type pace struct {
	polled, active time.Time
	elapsed        time.Duration // between the last two polls
	wait           time.Duration
}

func (p *pace) begin(now time.Time) {
	p.elapsed, p.polled, p.wait = min(now.Sub(p.polled), restPoll), now, idlePoll
	if now.Sub(p.active) > restAfter {
		p.wait = restPoll
	}
}

// saw takes the number of a process's new events, and asks to come back before they fill much of its ring.
func (p *pace) saw(fresh, ringEvents uint64) {
	if fresh == 0 {
		return
	}
	share := float64(max(ringEvents/32, eventsAtOnce)) / float64(fresh)
	p.active, p.wait = p.polled, min(p.wait, idlePoll, max(time.Duration(float64(p.elapsed)*share), busyPoll))
}
