package store

import (
	"math/bits"
	"slices"
)

// thinnedSteps is what to write and delete so that pages of steps take less room.
type thinnedSteps struct {
	changes batch
	saved   uint64 // bytes
}

// thinSteps thins the middle of each process's steps, if all the pages together exceed the budget.
func thinSteps(pages []*record, budget uint64, load func(key) (*record, error)) (thinnedSteps, error) {
	const first, last = 1, 3 // pages that stay whole; the last may still be filling
	thinned, total := thinnedSteps{changes: batch{}}, bytesOf(pages...)
	for len(pages) > 0 && total > budget {
		n := 1
		for n < len(pages) && pages[n].key.major == pages[0].key.major {
			n++
		}
		if n > first+last {
			middle := pages[first : n-last]
			kept, err := strideSteps(middle, total/max(budget, 1), load)
			if err != nil {
				return thinnedSteps{}, err
			}
			for _, page := range middle {
				thinned.changes.add(&record{key: page.key})
			}
			for _, page := range kept {
				thinned.changes.add(page)
			}
			thinned.saved += bytesOf(middle...) - min(bytesOf(kept...), bytesOf(middle...))
		}
		pages = pages[n:]
	}
	return thinned, nil
}

// strideSteps leaves under one row in `factor`, and at most half: the one with the highest peak out of
// every so many, at one stride for all the pages.
func strideSteps(pages []*record, factor uint64, load func(key) (*record, error)) (strided []*record, err error) {
	var count uint64
	for _, page := range pages {
		count += page.count
	}
	spacing := (pages[len(pages)-1].last-pages[0].key.minor)/max(count, 1) + 1
	stride := uint64(1) << bits.Len64(spacing*min(factor+1, stepPageRows)-1)
	var kept []Step
	for _, label := range pages {
		page, err := load(label.key)
		var rows []Step
		if err == nil {
			err = unpack(page.payload, &rows)
		}
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			if n := len(kept); n == 0 || kept[n-1].Row/stride != row.Row/stride {
				kept = append(kept, row)
			} else if row.Highest().Peak > kept[n-1].Highest().Peak {
				kept[n-1] = row
			}
		}
		if len(kept) > stepPageRows {
			strided, kept = append(strided, stepRecord(kept[:stepPageRows])), slices.Clone(kept[stepPageRows:])
		}
	}
	if len(kept) > 0 {
		strided = append(strided, stepRecord(kept))
	}
	return strided, nil
}
