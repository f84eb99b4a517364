package main

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/cudaguard/cudaguard/control/doctor"
	"github.com/cudaguard/cudaguard/control/quota"
	"github.com/cudaguard/cudaguard/control/text"
)

func doctorCommand() *cli.Command {
	return &cli.Command{
		Name:      "doctor",
		Usage:     "check that cudaguard works here, and say what to do if not",
		UsageText: "cudaguard doctor [--python PROGRAM] [--json]\n\ncudaguard doctor\ncudaguard doctor --python .venv/bin/python",
		Description: "Checks the driver, NVML, the cards, the library and the folders. Then runs a probe and your Python\n" +
			"under the library, each for a moment on the first visible card. Exits 1 if a check fails.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "python", Usage: "try the interpreter `PROGRAM`, and its PyTorch", DefaultText: "the one on the PATH", TakesFile: true},
			&cli.BoolFlag{Name: "json", Usage: "print the checks as JSON"},
		},
		Action: examine,
	}
}

func examine(c *cli.Context) (err error) {
	if c.Args().Present() {
		return usageError(c, "doctor takes no argument; name an interpreter with --python")
	}
	options := doctor.Options{Python: c.String("python"), Policy: quota.Policy{}}
	if options.Self, err = os.Executable(); err != nil {
		return fmt.Errorf("cannot find this program's own file; is /proc mounted? %w", err)
	}
	options.Store, _ = storeDir(c) // having none is for a check to report
	for _, variable := range policyVariables {
		options.Policy[variable] = os.Getenv(variable)
	}

	var checks []doctor.Check
	doctor.Examine(options, func(check doctor.Check) {
		checks = append(checks, check)
		if !c.Bool("json") {
			fmt.Fprint(c.App.Writer, check.Text(text.StyleOf(c.App.Writer)))
		}
	})
	if c.Bool("json") {
		encoder := json.NewEncoder(c.App.Writer)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(map[string]any{"schema": 1, "checks": checks})
	} else {
		err = doctor.WriteSummary(c.App.Writer, checks)
	}
	if err == nil && !doctor.Passed(checks) {
		return cli.Exit("", 1)
	}
	return err
}
