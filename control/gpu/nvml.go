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
		memory, _ := device.GetMemoryInfo()
		cards = append(cards, card{store.Card{UUID: uuid, Name: name, Index: index, TotalBytes: memory.Total}, device})
	}
	return cards, nil
}

// read returns false for a card that gives no figures, such as one whose memory is the host's.
func (c *card) read() (Usage, bool) {
	memory, result := c.device.GetMemoryInfo()
	if result != nvml.SUCCESS {
		return Usage{}, false
	}
	usage := Usage{Card: c.Card, UsedBytes: memory.Used, FreeBytes: memory.Free}
	usage.add(c.device.GetComputeRunningProcesses())
	usage.add(c.device.GetGraphicsRunningProcesses())
	return usage, true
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
