package gpu

import (
	"reflect"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/cudaguard/cudaguard/store"
)

// device answers as nvml.h says that a real one does, in the ways that the simulator does not.
type device struct {
	nvml.Device
	first, second nvml.Return // the results of the two forms of the call for memory
}

func (d device) GetMemoryInfo() (nvml.Memory, nvml.Return) {
	return nvml.Memory{Total: 100, Used: 45, Free: 55}, d.first
}

func (d device) GetMemoryInfo_v2() (nvml.Memory_v2, nvml.Return) { //nolint:revive,staticcheck // go-nvml's name
	return nvml.Memory_v2{Total: 100, Reserved: 5, Used: 40, Free: 55}, d.second
}

func (device) GetComputeRunningProcesses() ([]nvml.ProcessInfo, nvml.Return) {
	return []nvml.ProcessInfo{{Pid: 1, UsedGpuMemory: 10}}, nvml.SUCCESS
}

func (device) GetMPSComputeRunningProcesses() ([]nvml.ProcessInfo, nvml.Return) {
	return []nvml.ProcessInfo{{Pid: 2, UsedGpuMemory: 20}}, nvml.SUCCESS
}

func (device) GetGraphicsRunningProcesses() ([]nvml.ProcessInfo, nvml.Return) {
	return []nvml.ProcessInfo{{Pid: 1, UsedGpuMemory: 10}, {Pid: 3, UsedGpuMemory: ^uint64(0)}}, nvml.SUCCESS
}

func TestACardIsReadAsNvidiaSMIShowsIt(t *testing.T) {
	tenants := []Tenant{{PID: 1, Bytes: 10}, {PID: 2, Bytes: 20}, {PID: 3, Bytes: store.Unknown}}
	for name, c := range map[string]struct {
		device device
		want   Usage
	}{
		"the driver's reserve is nobody's": {device{}, Usage{UsedBytes: 40, FreeBytes: 55, Tenants: tenants}},
		"an old driver":                    {device{second: nvml.ERROR_FUNCTION_NOT_FOUND}, Usage{UsedBytes: 45, FreeBytes: 55, Tenants: tenants}},
		"no memory of its own":             {device{first: nvml.ERROR_NOT_SUPPORTED, second: nvml.ERROR_NOT_SUPPORTED}, Usage{}},
	} {
		got, ok := (&card{device: c.device}).read()
		if !reflect.DeepEqual(got, c.want) || ok != (c.want.UsedBytes > 0) {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, ok, c.want)
		}
	}
}
