package main

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/cudaguard/cudaguard/cgo"
)

func shimCommand() *cli.Command {
	return &cli.Command{
		Name:        "shim",
		Usage:       "write out libcudaguard.so, for LD_PRELOAD",
		UsageText:   "cudaguard shim [-o FILE]\n\ncudaguard shim -o ./libcudaguard.so",
		Description: "Without -o, prints the path of the copy that exec uses.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "write the library to `FILE`, or into that folder", TakesFile: true},
		},
		Action: func(c *cli.Context) error {
			if c.Args().Present() {
				return usageError(c, "shim takes no argument; name the file with -o")
			}
			if c.IsSet("output") {
				return cgo.WriteLibrary(c.String("output"))
			}
			path, err := cgo.Library()
			if err == nil {
				_, err = fmt.Fprintln(c.App.Writer, path)
			}
			return err
		},
	}
}
