//go:build cuda

// Command cudaguard-probe is a client of the CUDA driver that shares no code with cudaguard. `cudaguard doctor`
// runs it under the library, and compares what it says with what was recorded.
//
//	cudaguard-probe BYTES...
//
// It allocates each size on the first card, holding the earlier ones, and prints what happened as JSON. Like
// most programs, it stops and exits 1 at the first failure. It is a program of its own because it cannot
// start without libcuda; the build tag is there because it cannot be compiled without cuda.h.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"strconv"

	"gorgonia.org/cu"
)

type outcome struct {
	TotalBytes  int64    `json:"total_bytes"`
	Addresses   []uint64 `json:"addresses"` // of the requests that were granted
	OutOfMemory bool     `json:"out_of_memory"`
	Error       string   `json:"error,omitempty"`
}

func main() {
	log.SetFlags(0)
	var sizes []int64
	for _, arg := range os.Args[1:] {
		size, err := strconv.ParseInt(arg, 10, 64)
		if err != nil || size <= 0 {
			log.Fatalf("cudaguard-probe: %q is not a number of bytes; this program is for `cudaguard doctor` to run", arg)
		}
		sizes = append(sizes, size)
	}

	var result outcome
	failure := result.allocate(sizes)
	if failure != nil {
		result.OutOfMemory = errors.Is(failure, cu.OutOfMemory)
		result.Error = failure.Error()
	}
	if err := json.NewEncoder(os.Stdout).Encode(result); err != nil || failure != nil {
		os.Exit(1)
	}
}

func (o *outcome) allocate(sizes []int64) (err error) {
	runtime.LockOSThread() // a context is current on one thread
	context, err := cu.Device(0).MakeContext(cu.SchedAuto)
	if err != nil {
		return fmt.Errorf("cuCtxCreate: %w", err)
	}
	defer func() { err = errors.Join(err, context.Destroy()) }()
	if _, o.TotalBytes, err = cu.MemInfo(); err != nil {
		return fmt.Errorf("cuMemGetInfo: %w", err)
	}
	for _, size := range sizes {
		block, err := cu.MemAlloc(size)
		if err != nil {
			return fmt.Errorf("cuMemAlloc: %w", err)
		}
		o.Addresses = append(o.Addresses, uint64(block))
	}
	for _, address := range o.Addresses {
		if err := cu.MemFree(cu.DevicePtr(address)); err != nil {
			return fmt.Errorf("cuMemFree: %w", err)
		}
	}
	return nil
}
