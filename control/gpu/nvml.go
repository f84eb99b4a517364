// Package gpu gives the outside view of the machine's cards, from NVML. It never creates a CUDA context.
package gpu

import (
	"errors"
	"fmt"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/cudaguard/cudaguard/store"
)

// ErrNoLibrary is for a machine or container on which NVML is not installed.
var ErrNoLibrary = errors.New("libnvidia-ml.so.1 was not found")

// card is a card that NVML answers for.
type card struct {
	store.Card
	device nvml.Device
}

// openCards starts NVML, and leaves out any card that does not answer.
func openCards() ([]card, error) {
	switch result := nvml.Init(); result {
	case nvml.SUCCESS:
	case nvml.ERROR_LIBRARY_NOT_FOUND:
		return nil, ErrNoLibrary
	default:
		return nil, fmt.Errorf("NVML did not start: %w", result)
	}
	count, result := nvml.DeviceGetCount()
	if result != nvml.SUCCESS {
		return nil, fmt.Errorf("NVML cannot count the cards: %w", result)
	}
	var cards []card
	for index := range count {
		device, result := nvml.DeviceGetHandleByIndex(index)
		if result != nvml.SUCCESS {
			continue
		}
		uuid, result := device.GetUUID()
		if result != nvml.SUCCESS {
			continue
		}
		name, _ := device.GetName()
		used, free, _ := memoryOf(device)
		cards = append(cards, card{store.Card{UUID: uuid, Name: name, Index: index, TotalBytes: used + free}, device})
	}
	return cards, nil
}

// read returns false for a card that gives no figures, such as one whose memory is the host's.
func (c *card) read() (Usage, bool) {
	used, free, ok := memoryOf(c.device)
	if !ok {
		return Usage{}, false
	}
	usage := Usage{Card: c.Card, UsedBytes: used, FreeBytes: free}
	usage.add(c.device.GetComputeRunningProcesses())
	usage.add(c.device.GetMPSComputeRunningProcesses())
	usage.add(c.device.GetGraphicsRunningProcesses())
	return usage, true
}

// memoryOf leaves out what the driver sets aside for itself, as nvidia-smi and CUDA do. The first form of
// the call, which is all that drivers before 510 have, counts those hundreds of MiB as used.
func memoryOf(device nvml.Device) (used, free uint64, ok bool) {
	if memory, result := device.GetMemoryInfo_v2(); result == nvml.SUCCESS {
		return memory.Used, memory.Free, true
	}
	if memory, result := device.GetMemoryInfo(); result == nvml.SUCCESS {
		return memory.Used, memory.Free, true
	}
	return 0, 0, false
}

// add lists each process once, though NVML gives one that both computes and draws twice.
func (u *Usage) add(processes []nvml.ProcessInfo, result nvml.Return) {
	if result != nvml.SUCCESS {
		return
	}
	for _, process := range processes {
		pid := int(process.Pid)
		if !slices.ContainsFunc(u.Tenants, func(t Tenant) bool { return t.PID == pid }) {
			// NVML's "not available" is store.Unknown.
			u.Tenants = append(u.Tenants, Tenant{PID: pid, Bytes: process.UsedGpuMemory})
		}
	}
}
