// Checkcdi validates a CDI spec with the CDI library, and has it put a device into a container's
// configuration as a runtime would. It is a module of its own, to keep that library out of cudaguard's.
//
//	checkcdi FOLDER-OF-SPECS DEVICE <config.json >edited.json
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/opencontainers/runtime-spec/specs-go"
	"tags.cncf.io/container-device-interface/pkg/cdi"
)

func main() {
	if err := inject(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "checkcdi:", err)
		os.Exit(1)
	}
}

func inject(args []string) error {
	if len(args) != 2 {
		return errors.New("give a folder of specs and a device")
	}
	cache, err := cdi.NewCache(cdi.WithSpecDirs(args[0]), cdi.WithAutoRefresh(false))
	if err != nil {
		return err
	}
	if err := cache.Refresh(); err != nil {
		return err
	}
	var config specs.Spec
	if err := json.NewDecoder(os.Stdin).Decode(&config); err != nil {
		return err
	}
	if _, err := cache.InjectDevices(&config, args[1]); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(config)
}
