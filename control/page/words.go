package page

import (
	"fmt"

	"github.com/cudaguard/cudaguard/control/dump"
	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/store"
)

func processName(run *replay.Run, id store.ProcessID) string {
	p := run.Process(id)
	if rank := dump.Rank(p); rank != "" {
		return fmt.Sprintf("rank %s (pid %d)", name(rank), p.PID)
	}
	return fmt.Sprintf("process %d (pid %d)", id, p.PID)
}

// fate finishes the sentence "The request …".
func fate(episode *store.Episode) string {
	if episode.Event.Op == store.Crossing {
		return "was let through"
	}
	what := "failed"
	if episode.Event.Flags&store.Refused != 0 {
		what = "was refused by the quota"
	}
	return what + map[store.Outcome]string{store.Retried: "; a retry succeeded", store.Caught: "; the program went on"}[episode.Outcome]
}
