package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cudaguard/cudaguard/control/roles"
	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/store"
)

const mostSites = 8

// siteGroup is the blocks of one line.
type siteGroup struct {
	site    store.Site
	wrapper *store.Frame // that allocates for the line, if one does
	blocks  []*store.Event
	largest store.StackID // the stack that holds the most
}

// bySite groups blocks by line, the most bytes first. Blocks without a stack are left out.
func bySite(blocks []*store.Event, siteOf func(store.StackID) (store.Site, *store.Frame)) []siteGroup {
	stacks := byStack(blocks)
	slices.SortStableFunc(stacks, func(a, b []*store.Event) int { return cmp.Compare(roles.Total(b), roles.Total(a)) })
	places := map[store.Site]int{}
	var groups []siteGroup
	for _, same := range stacks {
		site, wrapper := siteOf(same[0].Stack)
		if site.Kind == 0 {
			continue
		}
		place, seen := places[site]
		if !seen {
			place = len(groups)
			places[site] = place
			groups = append(groups, siteGroup{site: site, wrapper: wrapper, largest: same[0].Stack})
		}
		groups[place].blocks = append(groups[place].blocks, same...)
	}
	slices.SortStableFunc(groups, func(a, b siteGroup) int { return cmp.Compare(roles.Total(b.blocks), roles.Total(a.blocks)) })
	return groups
}

func newSite(frame *store.Frame, label string, bytes uint64) Site {
	return Site{File: cmp.Or(frame.File, frame.Module), Line: frame.Line, Function: frame.Function, Source: frame.Source, Label: label, Bytes: bytes}
}

// sitesOf names the lines that made some blocks.
func (h *holding) sitesOf(blocks []*store.Event) []Site {
	return h.notedSites(blocks, func(g *siteGroup) string { return h.countNote(g) })
}

// notedSites names the lines that made some blocks, with a note on each. The first is followed by the
// wrapper that allocates for it, and by the line that called it.
func (h *holding) notedSites(blocks []*store.Event, note func(*siteGroup) string) []Site {
	groups := bySite(blocks, h.siteOf)
	var sites []Site
	for i := range groups {
		group := &groups[i]
		bytes := roles.Total(group.blocks)
		if len(sites) >= mostSites || i > 0 && bytes < sites[0].Bytes/100 {
			break
		}
		site := newSite(&group.site.Frame, group.site.Label(), bytes)
		site.Note = note(group)
		sites = append(sites, site)
		if i > 0 {
			continue
		}
		if group.wrapper != nil {
			site = newSite(group.wrapper, group.wrapper.Place(), bytes)
			site.Wrapper = true
			sites = append(sites, site)
		}
		// Three places for one line would push the next one out of sight.
		if caller := callerOf(h.Run.Stack(group.largest), &group.site.Frame); caller != nil && (group.wrapper == nil || len(groups) == 1) {
			site = newSite(caller, caller.Place(), bytes)
			site.Caller = true
			sites = append(sites, site)
		}
	}
	return sites
}

func noun(block *store.Event) string {
	if block.Layer == store.Tensor {
		return "tensor"
	}
	return "block"
}

// countNote says what a line holds, as "28 tensors alive (Conv2d), 7.0 GiB".
func (h *holding) countNote(g *siteGroup) string {
	alive := roles.Where(g.blocks, func(b *store.Event) bool { return b != h.wanted })
	within := ""
	if name := h.Run.Stack(g.largest).Within(); name != "" {
		within = ", most in " + name
		if len(byStack(g.blocks)) == 1 {
			within = ", in " + name
		}
	}
	if len(alive) == 0 {
		return "asked for " + size(h.wanted.Bytes) + within
	}
	return fmt.Sprintf("%s alive, %s%s", text.Plural(len(alive), noun(alive[0])), size(roles.Total(alive)), within)
}

// joinSites puts lists together, and names each line once.
func joinSites(lists ...[]Site) []Site {
	var all []Site
	for _, site := range slices.Concat(lists...) {
		at := slices.IndexFunc(all, func(s Site) bool { return s.Label == site.Label && s.File == site.File })
		if at < 0 {
			all = append(all, site)
		} else if !all[at].Allocates() && site.Allocates() {
			all[at] = site
		}
	}
	return all[:min(len(all), mostSites)]
}

func (f *facts) describeCache() *Cache {
	if f.Run.Process(f.process.ID).Tensors != "reported" || f.card == store.NoCard {
		return nil
	}
	described := &Cache{IdleBytes: f.cache.IdleBytes, Pinned: []PinnedBlock{}}
	if !f.cache.Expandable {
		described.LargestGapBytes = &f.cache.LargestGap
	}
	for _, block := range f.cache.Blocks {
		if len(block.Tensors) == 0 || block.IdleBytes == 0 || len(described.Pinned) == mostSites {
			continue
		}
		described.Pinned = append(described.Pinned, PinnedBlock{
			Address:         fmt.Sprintf("%#x", block.Driver.Address),
			Bytes:           block.Driver.Bytes,
			IdleBytes:       block.IdleBytes,
			LargestGapBytes: block.LargestGap,
			Tensors:         len(block.Tensors),
			Sites:           orEmpty(f.sitesOf(pointers(block.Tensors))),
		})
	}
	return described
}

func pointers(blocks []store.Event) []*store.Event {
	list := make([]*store.Event, len(blocks))
	for i := range blocks {
		list[i] = &blocks[i]
	}
	return list
}
