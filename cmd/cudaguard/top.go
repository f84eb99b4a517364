package main

import (
	"os"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/cudaguard/cudaguard/control/gpu"
	"github.com/cudaguard/cudaguard/control/output"
	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/control/top"
)

func topCommand() *cli.Command {
	return &cli.Command{
		Name:      "top",
		Usage:     "watch the running jobs: cards, quotas, streams, and what grows",
		UsageText: "cudaguard top [flags]\n\ncudaguard top\ncudaguard top --json",
		Description: "Shows the jobs in the store and, unless a store is named, those of serve in " + top.NodeStore + ".\n" +
			"Enter shows a job's live set, and q quits. Without a terminal it prints the view once.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "interval", Usage: "look again after `TIME`", Value: "1s"},
			switchFlag("once", "print the view once, even on a terminal"),
			switchFlag("json", "print it once, as JSON"),
		},
		Action: showTop,
	}
}

func showTop(c *cli.Context) error {
	const shortestInterval, nvmlPatience = 100 * time.Millisecond, 3 * time.Second
	if c.Args().Present() {
		return usageError(c, "top takes no arguments; to see one job, use `cudaguard dump RUN`")
	}
	interval, err := replay.ParseTime(c.String("interval"))
	if err != nil || interval < shortestInterval {
		return usageError(c, "--interval: %q is not a time of at least 0.1s, such as 2s", c.String("interval"))
	}
	dir, err := storeDir(c)
	if err != nil {
		return err
	}
	stores := []string{dir}
	if storeInFlag(c) == "" && os.Getenv("CUDAGUARD_STORE") == "" {
		stores = append(stores, top.NodeStore)
	}
	monitor := gpu.Start()
	defer monitor.Stop()
	watcher := top.Watch(stores, monitor)
	defer watcher.Close()
	monitor.Started(nvmlPatience)

	switch {
	case c.Bool("json"):
		return watcher.Look().JSON(c.App.Writer)
	case c.Bool("once") || !output.IsTerminal(c.App.Writer) || !output.IsTerminal(c.App.Reader) || os.Getenv("TERM") == "dumb":
		return watcher.Look().Text(c.App.Writer, text.StyleOf(c.App.Writer))
	}
	return top.Show(watcher, c.App.Reader, c.App.Writer, interval)
}
