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
			&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "write the library to `FILE`, or into that folder; - is standard output", TakesFile: true},
		},
		Action: func(c *cli.Context) error {
			if c.Args().Present() {
				return usageError(c, "shim takes no argument; name the file with -o")
			}
			switch output := c.String("output"); {
			case output == "-":
				library, err := cgo.LibraryBytes()
				if err == nil {
					_, err = c.App.Writer.Write(library)
				}
				return err
			case output != "":
				return cgo.WriteLibrary(output)
			case c.IsSet("output"):
				return usageError(c, "-o is empty; give it a file's name")
			}
			path, err := cgo.Library()
			if err == nil {
				_, err = fmt.Fprintln(c.App.Writer, path)
			}
			return err
		},
	}
}
