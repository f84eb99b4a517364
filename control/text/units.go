// Package text puts figures and users' own strings into words for a terminal or a log.
package text

import (
	"fmt"
	"math"
	"strconv"
	"time"
)

// Size gives bytes in binary units, as "512 B", "1.5 MiB" or "256 MiB". The largest value, which
// stands for an unknown count throughout cudaguard, is "unknown".
func Size(bytes uint64) string {
	if bytes == math.MaxUint64 {
		return "unknown"
	}
	if bytes < 1024 {
		return fmt.Sprintf("%d B", bytes)
	}
	value := float64(bytes) / 1024
	unit := 0
	for value >= 1023.5 {
		value /= 1024
		unit++
	}
	decimals := 1
	if value >= 99.95 {
		decimals = 0
	}
	return fmt.Sprintf("%.*f %ciB", decimals, value, "KMGTPE"[unit])
}

// Change gives a difference in bytes with its sign, as "+1.5 MiB".
func Change(bytes int64) string {
	if bytes < 0 {
		return "-" + Size(-uint64(bytes))
	}
	return "+" + Size(uint64(bytes))
}

// Duration gives a length of time in at most two units, as "120 ms", "12.5 s" or "3 h 20 min".
func Duration(d time.Duration) string {
	const day = 24 * time.Hour
	pair := func(large, small time.Duration, largeName, smallName string) string {
		rounded := d.Round(small)
		if rounded%large == 0 {
			return fmt.Sprintf("%d %s", rounded/large, largeName)
		}
		return fmt.Sprintf("%d %s %d %s", rounded/large, largeName, rounded%large/small, smallName)
	}
	switch {
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < time.Minute:
		return fmt.Sprintf("%.1f s", d.Seconds())
	case d < time.Hour:
		return pair(time.Minute, time.Second, "min", "s")
	case d < 2*day:
		return pair(time.Hour, time.Minute, "h", "min")
	}
	return pair(day, time.Hour, "d", "h")
}

// Seconds gives a time in a run as `--at` reads it, such as "12.5s".
func Seconds(d time.Duration) string {
	return strconv.FormatFloat(float64(d.Milliseconds())/1000, 'f', -1, 64) + "s"
}

type integer interface {
	~int | ~int64 | ~uint32 | ~uint64
}

// Count groups the digits of a number, as "27,000".
func Count[N integer](n N) string {
	digits := fmt.Sprint(n)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// Plural counts a regular noun, as "1 block" or "2 processes".
func Plural[N integer](n N, noun string) string {
	switch {
	case n == 1:
		return "1 " + noun
	case noun != "" && noun[len(noun)-1] == 's':
		return Count(n) + " " + noun + "es"
	}
	return Count(n) + " " + noun + "s"
}
