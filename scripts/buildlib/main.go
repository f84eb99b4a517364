// Command buildlib builds the library into shim/prebuilt, where the command embeds it from. Run it from
// the top of the checkout. With -arch, $CC names a cross compiler.
package main

import (
	"errors"
	"flag"
	"log"
	"os"
	"path/filepath"
	"runtime"

	"github.com/cudaguard/cudaguard/cgo/build"
	"github.com/cudaguard/cudaguard/shim"
)

func main() {
	log.SetFlags(0)
	arch := flag.String("arch", runtime.GOARCH, "the GOARCH to build for")
	flag.Parse()
	if err := prebuild(*arch); err != nil {
		log.Fatalf("cannot build the library: %v", err)
	}
}

func prebuild(arch string) error {
	const folder = "shim/prebuilt"
	wanted := filepath.Join(folder, shim.PrebuiltName(arch))
	present, err := filepath.Glob(filepath.Join(folder, "*.so"))
	for _, library := range present {
		if library != wanted {
			err = errors.Join(err, os.Remove(library))
		}
	}
	if _, missing := os.Stat(wanted); err != nil || missing == nil {
		return err
	}
	unfinished := filepath.Join(folder, ".unfinished.so")
	if err := errors.Join(os.Setenv("GOARCH", arch), build.WithCgo(unfinished)); err != nil {
		return err
	}
	return os.Rename(unfinished, wanted)
}
