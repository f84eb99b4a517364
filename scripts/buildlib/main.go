// Command buildlib builds the library into shim/prebuilt, where the command embeds it from. Run it from
// the top of the checkout. With -arch, $CC names a cross compiler.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"log"
	"os"
	"path/filepath"
	"runtime"

	"github.com/cudaguard/cudaguard/cgo/build"
	"github.com/cudaguard/cudaguard/shim"
)

const folder = "shim/prebuilt"

func main() {
	log.SetFlags(0)
	arch := flag.String("arch", runtime.GOARCH, "the GOARCH to build for")
	release := flag.String("release", "", "leave the checkout alone, and write libcudaguard.so and an overlay.json for go build into `DIR`")
	flag.Parse()

	wanted := filepath.Join(folder, shim.PrebuiltName(*arch))
	present, err := filepath.Glob(filepath.Join(folder, "*.so"))
	if err = errors.Join(err, os.Setenv("GOARCH", *arch)); err == nil && *release != "" {
		err = buildAside(*release, wanted, present)
	} else if err == nil {
		err = prebuild(wanted, present)
	}
	if err != nil {
		log.Fatalf("cannot build the library: %v", err)
	}
}

func prebuild(wanted string, present []string) (err error) {
	for _, library := range present {
		if library != wanted {
			err = errors.Join(err, os.Remove(library))
		}
	}
	if _, missing := os.Stat(wanted); err != nil || missing == nil {
		return err
	}
	unfinished := filepath.Join(folder, ".unfinished.so")
	if err := build.WithCgo(unfinished); err != nil {
		return err
	}
	return os.Rename(unfinished, wanted)
}

// buildAside makes a build that is given the overlay embed this library, and none that is present.
func buildAside(dir, wanted string, present []string) error {
	library := filepath.Join(dir, "libcudaguard.so")
	if err := build.WithCgo(library); err != nil {
		return err
	}
	files := map[string]string{}
	for _, other := range present {
		files[other] = ""
	}
	files[wanted] = library
	overlay, err := json.Marshal(map[string]any{"Replace": files})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o644)
}
