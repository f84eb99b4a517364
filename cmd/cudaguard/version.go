package main

import (
	"fmt"
	"runtime"

	"github.com/urfave/cli/v2"

	"github.com/cudaguard/cudaguard/cgo"
	"github.com/cudaguard/cudaguard/control/dump"
	"github.com/cudaguard/cudaguard/shim"
	"github.com/cudaguard/cudaguard/store"
)

func init() { cli.VersionPrinter = printVersion }

func printVersion(c *cli.Context) {
	library := "built in"
	if shim.Prebuilt() == nil {
		library = "compiled on first use"
	}
	fmt.Fprintf(c.App.Writer, "cudaguard %s\n", c.App.Version)
	fmt.Fprintf(c.App.Writer, "formats: segment %d, run file %d, JSON %d\n", cgo.Version, store.FormatVersion, dump.Schema)
	fmt.Fprintf(c.App.Writer, "build: %s/%s, %s, library %s\n", runtime.GOOS, runtime.GOARCH, runtime.Version(), library)
}
