package collect

import (
	"slices"
	"time"

	"github.com/cudaguard/cudaguard/control/gpu"
	"github.com/cudaguard/cudaguard/control/proc"
	"github.com/cudaguard/cudaguard/store"
)

// samples is the outside view of the cards.
type samples struct {
	last    *gpu.Reading
	latest  map[store.CardID]*store.Sample
	hurried int
	asked   time.Time // when a reading was last asked for
	wanted  bool      // none has come since
}

func (c *Collector) latestReading() *gpu.Reading {
	if c.options.Monitor == nil {
		return nil
	}
	return c.options.Monitor.Latest()
}

// hurrySample asks for a reading now, while whoever crowded the job out is still there.
func (c *Collector) hurrySample() {
	const free, spacing = 32, 200 * time.Millisecond // a job that fails all the time must not fill its run with samples
	s := &c.samples
	if c.options.Monitor != nil && !s.wanted && (s.hurried < free || time.Since(s.asked) > spacing) {
		s.asked, s.wanted = time.Now(), true
		s.hurried++
		c.options.Monitor.Hurry()
	}
}

func (c *Collector) sample(reading *gpu.Reading) {
	if reading == nil || reading == c.samples.last {
		return
	}
	c.samples.last = reading
	c.samples.wanted = c.samples.wanted && reading.Time.Before(c.samples.asked)
	when := max(c.claim.now()-time.Since(reading.Time), 0).Truncate(time.Millisecond)
	for _, usage := range reading.Cards {
		sample := store.Sample{Time: when, Card: c.cardID(usage.Card), UsedBytes: usage.UsedBytes, FreeBytes: usage.FreeBytes}
		for _, tenant := range usage.Tenants {
			process := c.match(tenant, sample.Card, when)
			sample.Tenants = append(sample.Tenants, store.Tenant{PID: tenant.PID, Process: process, Name: tenant.Name, Bytes: tenant.Bytes})
		}
		c.recorder.Sample(sample)
		c.samples.latest[sample.Card] = &sample
	}
}

// match returns which of the job's processes a tenant is, or 0 unless that is certain.
func (c *Collector) match(tenant gpu.Tenant, card store.CardID, when time.Duration) store.ProcessID {
	const teardown = 2 * time.Second // for which NVML may still list a process that has gone
	for _, p := range slices.Backward(c.processes) {
		if p.ended && when > p.endedAt+teardown {
			continue
		}
		entry := &c.run.Processes[p.id-1]
		row := slices.Index(p.cards, card)
		switch {
		case row >= 0 && p.header.Cards[row].HostPID != 0:
			entry.HostPID = p.header.Cards[row].HostPID
		case entry.HostPID == 0 && tenant.Identity == p.identity && (proc.OnHost() || (row >= 0 && p.couldHold(row, tenant.Bytes))):
			entry.HostPID = tenant.PID
		}
		if entry.HostPID == tenant.PID && tenant.PID != 0 {
			return p.id
		}
	}
	return 0
}

// couldHold says whether NVML's figure is the process's own. Inside a container an equal pid proves nothing.
func (p *process) couldHold(row int, bytes uint64) bool {
	const rounding, largestContext = 64 << 20, 1 << 30
	card := p.header.Cards[row]
	least, slack := card.Layers[store.Driver].LiveBytes, card.PoolBytes+rounding
	if card.ContextBytes == store.Unknown {
		slack += largestContext
	} else {
		least += card.ContextBytes
	}
	return bytes >= least && bytes-least <= slack
}
