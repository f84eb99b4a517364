package rig

import (
	"fmt"
	"os"
	"path"
	"runtime"
	"strconv"
)

// Rounds is how many rounds a campaign of faults has: a few, times CUDAGUARD_SOAK. It then also prints the
// number, which `make soak` gathers.
func Rounds(quick int) int {
	factor, err := strconv.Atoi(os.Getenv("CUDAGUARD_SOAK"))
	if err != nil || factor < 1 {
		return quick
	}
	caller, _, _, _ := runtime.Caller(1)
	fmt.Printf("soak: %d rounds of %s\n", quick*factor, path.Base(runtime.FuncForPC(caller).Name()))
	return quick * factor
}
