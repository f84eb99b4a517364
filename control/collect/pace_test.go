package collect

import (
	"testing"
	"time"
)

func TestPollsComeOftenEnoughForTheRingAndNoOftener(t *testing.T) {
	const large, small = 1 << 19, 1 << 14
	for name, c := range map[string]struct {
		perSecond, ring uint64
		least, most     time.Duration
	}{
		"at rest":          {0, large, restPoll, restPoll},
		"a training loop":  {300_000, large, idlePoll, idlePoll},
		"a small /dev/shm": {300_000, small, 5 * time.Millisecond, 10 * time.Millisecond},
		"a flood":          {5_000_000, large, busyPoll, 5 * time.Millisecond},
	} {
		var p pace
		for now := time.Unix(0, 0); now.Unix() < 3; now = now.Add(p.wait) {
			p.begin(now)
			p.saw(uint64(p.elapsed.Seconds()*float64(c.perSecond)), c.ring)
		}
		if p.wait < c.least || p.wait > c.most {
			t.Errorf("%s: the wait is %v", name, p.wait)
		}
	}
}
