package doctor

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>

struct driver {
    int loaded, version, result, cards;
    char text[1024]; // its path, or why it did not load
};

// Starts the driver, which takes nothing from any card: that is done by a context.
static struct driver ask_driver(void) {
    struct driver driver = {0};
    void *library = dlopen("libcuda.so.1", RTLD_LAZY);
    int (*init)(unsigned) = library ? dlsym(library, "cuInit") : NULL;
    int (*get_version)(int *) = init ? dlsym(library, "cuDriverGetVersion") : NULL;
    int (*get_count)(int *) = get_version ? dlsym(library, "cuDeviceGetCount") : NULL;
    struct link_map *module;
    driver.loaded = get_count && !dlinfo(library, RTLD_DI_LINKMAP, &module);
    snprintf(driver.text, sizeof driver.text, "%s", driver.loaded ? module->l_name : dlerror());
    if (!driver.loaded) return driver;
    get_version(&driver.version);
    driver.result = init(0);
    if (!driver.result) driver.result = get_count(&driver.cards);
    return driver;
}
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/cudaguard/cudaguard/control/gpu"
	"github.com/cudaguard/cudaguard/control/quota"
	"github.com/cudaguard/cudaguard/control/text"
)

const (
	noDevice = 100 // CUDA_ERROR_NO_DEVICE

	fixHungDriver = "see whether nvidia-smi hangs too, and look for Xid errors in dmesg"
	fixNoCard     = "see what nvidia-smi lists; give a container a card (docker run --gpus all), or ask the scheduler for one"
)

// driverFaults explains the results of cuInit that have a known cure.
var driverFaults = map[int]struct{ meaning, fix string }{
	34:       {"it is the toolkit's stub, not a driver", "take the toolkit's lib/stubs folder out of LD_LIBRARY_PATH"},
	noDevice: {"it finds no card", fixNoCard},
	802:      {"the system is not ready", "start nvidia-fabricmanager, which machines with NVSwitch need"},
	803:      {"its version is not the kernel module's", "reboot after a driver upgrade, and take any other libcuda out of LD_LIBRARY_PATH"},
	804:      {"it is a forward-compatibility driver, which this card does not support", "remove cuda-compat from the image, or upgrade the host's driver"},
	999:      {"it failed without a reason", "check that the nvidia_uvm module is loaded, and that /dev/nvidia-uvm can be opened"},
}

// askDriver gives up after a while, and leaves the call behind: one into a driver cannot be cancelled.
func askDriver() (driver C.struct_driver, answered bool) {
	answer := make(chan C.struct_driver, 1)
	go func() { answer <- C.ask_driver() }()
	select {
	case driver = <-answer:
		return driver, true
	case <-time.After(patience):
		return driver, false
	}
}

func (e *examination) checkDriver() {
	const name = "driver"
	driver, answered := askDriver()
	path, result := C.GoString(&driver.text[0]), int(driver.result)
	if driver.result == 0 && driver.cards == 0 {
		result = noDevice
	}
	visible, restricted := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	fault, known := driverFaults[result]
	switch {
	case !answered:
		e.fail(name, "the driver did not answer in "+text.Duration(patience), fixHungDriver)
	case driver.loaded == 0:
		e.fail(name, path, "install NVIDIA's driver, or start the container with a card (docker run --gpus all). "+
			"Reading stored runs needs no driver")
	case result == noDevice && restricted:
		e.fail(name, fmt.Sprintf("%s finds no card with CUDA_VISIBLE_DEVICES=%q", path, visible),
			"unset CUDA_VISIBLE_DEVICES, or set it to a card that nvidia-smi lists")
	case known:
		e.fail(name, fmt.Sprintf("%s did not start (error %d): %s", path, result, fault.meaning), fault.fix)
	case result != 0:
		e.fail(name, fmt.Sprintf("%s did not start: cuInit gave error %d", path, result),
			"look the number up under CUresult in cuda.h; no CUDA program can run here until nvidia-smi and cuInit work")
	default:
		e.hasCard = true
		e.ok(name, "CUDA %d.%d, %s, from %s", driver.version/1000, driver.version%1000/10, text.Plural(int(driver.cards), "card"), path)
	}
}

func (e *examination) checkNVML() {
	const name, loss = "nvml", ", so reports will not show contexts or other processes, and quotas will not count contexts"
	monitor := gpu.Start()
	defer monitor.Stop()
	if !monitor.Started(patience) {
		e.warn(name, "NVML did not answer in "+text.Duration(patience), fixHungDriver)
		return
	}
	cards, err := monitor.Cards()
	switch {
	case errors.Is(err, gpu.ErrNoLibrary):
		e.warn(name, err.Error()+loss, "install the driver's utilities; in a container, add utility to NVIDIA_DRIVER_CAPABILITIES")
		return
	case err != nil:
		e.warn(name, err.Error()+loss, "mend whatever nvidia-smi complains of, since it uses the same library")
		return
	case len(cards) == 0:
		e.warn(name, "NVML lists no card"+loss, fixNoCard)
		return
	}
	e.ok(name, "lists %s", text.Plural(len(cards), "card"))

	usages := map[string]gpu.Usage{}
	if reading := monitor.Latest(); reading != nil {
		for _, usage := range reading.Cards {
			usages[usage.Card.UUID] = usage
		}
	}
	for _, card := range cards {
		e.cards = append(e.cards, quota.Card{Index: card.Index, UUID: card.UUID, TotalBytes: card.TotalBytes})
		row := fmt.Sprintf("card %d", card.Index)
		if usage, read := usages[card.UUID]; read {
			e.ok(row, "%s, %s free of %s, %s, %s", card.Name, text.Size(usage.FreeBytes), text.Size(card.TotalBytes),
				text.Plural(len(usage.Tenants), "process"), card.UUID)
		} else {
			e.warn(row, card.Name+": NVML gives no figures for its memory"+loss, "none is needed where the card shares the host's memory")
		}
	}
}
