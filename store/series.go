package store

import (
	"cmp"
	"math/bits"
	"slices"
	"time"
)

// series is a list of rows over time that stays short: when it is full, neighbours are merged. Full
// pages are held compressed, so that a controller with hundreds of jobs stays small.
type series[T any] struct {
	bucket bucket
	budget int // bytes
	// coarsen merges rows, into spans that double with each level.
	coarsen func(rows []T, level int) []T
	// weigh, if set, counts what a row holds besides itself. Heavy rows make short pages.
	weigh func(row *T) int

	pages [][]byte
	bytes int
	tail  []T
	load  int // the weight of the tail
	limit int // the number of pages at which to coarsen
	dirty bool
}

const (
	seriesPageRows = 128
	seriesPageLoad = 1024
	seriesPages    = 16
	maxCoarsening  = 6
)

func (s *series[T]) add(row T, to batch) {
	s.push(row, to)
	if len(s.tail) > 0 || len(s.pages) < max(s.limit, seriesPages) && s.bytes <= s.budget {
		return
	}
	var rows []T
	for number, packed := range s.pages {
		var page []T
		_ = unpack(packed, &page) // it never left memory
		rows = append(rows, page...)
		to.add(&record{key: key{bucket: s.bucket, major: uint64(number)}})
	}
	rowBytes := s.bytes/len(rows) + 1
	rows = s.coarsen(rows, 0)
	for level := 1; level <= maxCoarsening && len(rows)*rowBytes > s.budget*2/3; level++ {
		rows = s.coarsen(rows, level)
	}
	s.pages, s.bytes = nil, 0
	for _, row := range rows {
		s.push(row, to)
	}
	s.limit = len(s.pages) * 3 / 2
}

func (s *series[T]) push(row T, to batch) {
	s.tail = append(s.tail, row)
	s.dirty = true
	if s.weigh != nil {
		s.load += s.weigh(&s.tail[len(s.tail)-1])
	}
	if len(s.tail) == seriesPageRows || s.load >= seriesPageLoad {
		s.pages = append(s.pages, s.flush(to))
		s.bytes += len(s.pages[len(s.pages)-1])
		s.tail, s.load = nil, 0
	}
}

// flush puts the page that is being filled in the batch if it has changed, and returns it packed.
func (s *series[T]) flush(to batch) []byte {
	if !s.dirty {
		return nil
	}
	s.dirty = false
	packed := pack(&s.tail)
	to.add(&record{key: key{bucket: s.bucket, major: uint64(len(s.pages))}, count: uint64(len(s.tail)), payload: packed})
	return packed
}

// SliceWidth is how long a timeline's slices are once a run is this old: a power of two of
// milliseconds, and between a five-hundredth and a thousandth of the run.
func SliceWidth(age time.Duration) time.Duration {
	return time.Millisecond << bits.Len64(millis(max(age, 0))>>10)
}

// mergeWithin merges each card's rows that fall in the same span of time.
func mergeWithin[T any](rows []T, width time.Duration, place func(*T) (CardID, time.Duration), merge func(into, later *T)) []T {
	var merged []T
	latest := map[CardID]int{}
	for i := range rows {
		card, at := place(&rows[i])
		if last, known := latest[card]; known {
			if _, before := place(&merged[last]); before/width == at/width {
				merge(&merged[last], &rows[i])
				continue
			}
		}
		latest[card] = len(merged)
		merged = append(merged, rows[i])
	}
	return merged
}

func coarsenSlices(rows []Slice, level int) []Slice {
	place := func(s *Slice) (CardID, time.Duration) { return s.Card, s.Start }
	return mergeWithin(rows, SliceWidth(rows[len(rows)-1].End)<<level, place, (*Slice).Merge)
}

// Merge extends a slice by the one that follows it on the same card.
func (s *Slice) Merge(later *Slice) {
	s.End, s.Last = later.End, later.Last
	s.Floor = min(s.Floor, later.Floor)
	s.Driver = max(s.Driver, later.Driver)
	s.Usage = max(s.Usage, later.Usage)
	if later.Peak > s.Peak {
		s.Peak, s.PeakAt, s.PeakTime = later.Peak, later.PeakAt, later.PeakTime
		s.Stacks, s.Streams = later.Stacks, later.Streams
	}
}

// coarsenSamples keeps the first and the latest samples, and between them the fullest of each span.
func coarsenSamples(rows []Sample, level int) []Sample {
	first, latest := min(32, len(rows)/8), min(512, len(rows)/4)
	middle := rows[first : len(rows)-latest]
	place := func(s *Sample) (CardID, time.Duration) { return s.Card, s.Time }
	kept := mergeWithin(middle, 8*SliceWidth(middle[len(middle)-1].Time)<<level, place, func(into, later *Sample) {
		if later.UsedBytes > into.UsedBytes {
			*into = *later
		}
	})
	slices.SortStableFunc(kept, func(a, b Sample) int { return cmp.Compare(a.Time, b.Time) })
	return slices.Concat(rows[:first], kept, rows[len(rows)-latest:])
}
