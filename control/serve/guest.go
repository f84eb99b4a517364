package serve

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cudaguard/cudaguard/cgo"
	"github.com/cudaguard/cudaguard/store"
)

// guestPrefix begins the name of the folder that `cudaguard exec` makes for its job, within CUDAGUARD_DIR.
// Such a job is a guest: the policy holds for it, but its record is exec's. The folder is a user's, so
// nothing in it is ever renamed or removed from here.
const guestPrefix = "cudaguard-run-"

func isGuest(dir string) bool { return strings.HasPrefix(filepath.Base(dir), guestPrefix) }

// attend keeps a guest under the policy until its last process has gone.
func (j *job) attend(ctx context.Context) {
	run := clip(strings.TrimPrefix(filepath.Base(j.key.dir), guestPrefix), 32)
	j.log = j.Log.With("run", run)
	j.applyPolicy()
	j.log.Info("found a job that exec records", slices.Concat(j.who.attributes(), j.limits.attributes())...)
	for {
		j.admit()
		j.applyPolicy()
		next := &status{run: run, who: j.who, guest: true, unlimited: j.limits.failed}
		j.segments = slices.DeleteFunc(j.segments, func(path string) bool { return !j.glance(path, next) })
		if len(j.segments) == 0 && j.shut() {
			j.status.Store(nil)
			return
		}
		j.status.Store(next)
		if !sleep(ctx, tick) {
			return
		}
	}
}

// glance adds a process to a status by its segment's header alone, and says whether it is still alive.
func (j *job) glance(path string, into *status) bool {
	segment := j.open(path)
	if segment == nil {
		return false
	}
	defer segment.Close() //nolint:errcheck // only read
	header, err := segment.Header()
	if err != nil || !segment.Alive() {
		return false
	}
	for _, card := range header.Cards {
		uuid := clip(card.UUID, 64)
		at := slices.IndexFunc(into.cards, func(known cardStatus) bool { return known.uuid == uuid })
		if at < 0 {
			at, into.cards = len(into.cards), append(into.cards, cardStatus{uuid: uuid, quota: card.Quota})
		}
		on, bytes := &into.cards[at], j.heldOn(card)
		if on.usage += bytes; bytes > 0 {
			on.holders = append(on.holders, holder{card.HostPID, bytes})
		}
	}
	return true
}

// heldOn prefers NVML's figure, because a header leaves out the driver's rounding and idle pools.
func (s *server) heldOn(card cgo.Card) uint64 {
	if reading := s.monitor.Latest(); reading != nil && card.HostPID != 0 {
		for _, usage := range reading.Cards {
			for _, tenant := range usage.Tenants {
				if usage.Card.UUID == card.UUID && tenant.PID == card.HostPID && tenant.Bytes != store.Unknown {
					return tenant.Bytes
				}
			}
		}
	}
	if card.ContextBytes == store.Unknown {
		return card.Layers[store.Driver].LiveBytes
	}
	return card.Layers[store.Driver].LiveBytes + card.ContextBytes
}
