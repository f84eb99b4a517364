package rig

import (
	"os"
	"strconv"
)

// Rounds is how many rounds a campaign of faults has: a few, times CUDAGUARD_SOAK, which `make soak` sets.
func Rounds(quick int) int {
	if factor, err := strconv.Atoi(os.Getenv("CUDAGUARD_SOAK")); err == nil && factor > 0 {
		return quick * factor
	}
	return quick
}
