package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/cudaguard/cudaguard/control/collect"
	"github.com/cudaguard/cudaguard/control/launch"
	"github.com/cudaguard/cudaguard/control/quota"
	"github.com/cudaguard/cudaguard/control/text"
)

func quotaCommand() *cli.Command {
	return &cli.Command{
		Name:      "quota",
		Usage:     "change a running job's limits",
		UsageText: "cudaguard quota [RUN] SIZE [flags]\n\ncudaguard quota 8GiB\ncudaguard quota 7f3a 50% --on-quota warn",
		Description: "SIZE is as for exec's --quota, or none. RUN may be left out while only one job is running.\n" +
			"The limit holds from the job's next request. Lowering it never takes memory away.",
		Flags:  limitFlags(),
		Action: changeQuota,
	}
}

func changeQuota(c *cli.Context) error {
	dir, err := storeDir(c)
	if err != nil {
		return err
	}
	args := c.Args().Slice()
	// The start of an id, such as 7312 or 64b, reads as a size that would end the job.
	if len(args) == 1 && !collect.NamesUnfinished(dir, args[0]) {
		args = []string{"", args[0]}
	}
	if len(args) != 2 || args[1] == "" {
		return usageError(c, "quota needs a run and a size, as in `cudaguard quota 7f3a 8GiB`")
	}
	changes, err := policyOf(c)
	if err != nil {
		return err
	}
	changes[quota.Quota] = args[1]
	name, err := launch.ChangeLimits(dir, args[0], changes)
	if fault := (*quota.Error)(nil); errors.As(err, &fault) {
		if fault.Variable == quota.Quota {
			return fault.Err
		}
		return blameFlag(c, fault)
	}
	if err != nil {
		return err
	}
	if doubt := changes.Doubt(); doubt != "" {
		_, _ = fmt.Fprintln(c.App.ErrWriter, "cudaguard: warning:", doubt)
	}
	_, err = fmt.Fprintln(c.App.Writer, text.Safe(fmt.Sprintf("The quota of %s is now %s.", name, strings.TrimSpace(args[1]))))
	return err
}

// policyVariables gives the library's variable for each flag that sets a limit.
var policyVariables = map[string]string{
	"quota": quota.Quota, "process-quota": quota.ProcessQuota, "burst": quota.Burst,
	"grace": quota.Grace, "on-quota": quota.OnQuota, "real-size": quota.RealSize,
}

// limitFlags are those that exec and quota have in common.
func limitFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "process-quota", Usage: "limit each process alone to `SIZE` [$CUDAGUARD_PROCESS_QUOTA]"},
		&cli.StringFlag{Name: "burst", Usage: "let the job pass its quota for a while, up to `SIZE` [$CUDAGUARD_BURST]"},
		&cli.StringFlag{Name: "grace", Usage: "how long a burst may last, as a `TIME` such as 90s or 5m [$CUDAGUARD_GRACE]", DefaultText: "60s"},
		&cli.StringFlag{Name: "on-quota", Usage: "the `ACTION` at the limit: deny, warn or signal:NAME [$CUDAGUARD_ON_QUOTA]", DefaultText: "deny"},
		&cli.BoolFlag{Name: "real-size", Usage: "show the job the card's real size, not its quota [$CUDAGUARD_REAL_SIZE]", DisableDefaultText: true},
	}
}

// policyOf returns the limits that were given as flags.
func policyOf(c *cli.Context) (quota.Policy, error) {
	policy := quota.Policy{}
	for flag, variable := range policyVariables {
		if !c.IsSet(flag) {
			continue
		}
		// `--quota "$UNSET"` must not mean unlimited.
		if policy[variable] = c.String(flag); policy[variable] == "" {
			return nil, fmt.Errorf("--%s is empty; give it a value or leave it out", flag)
		}
	}
	if c.IsSet("real-size") {
		policy[quota.RealSize] = map[bool]string{false: "0", true: "1"}[c.Bool("real-size")]
	}
	return policy, nil
}

// blameFlag names the flag that the user typed in place of the variable that it sets.
func blameFlag(c *cli.Context, fault *quota.Error) error {
	for flag, variable := range policyVariables {
		if variable == fault.Variable && c.IsSet(flag) {
			return fmt.Errorf("--%s: %w", flag, fault.Err)
		}
	}
	return fault
}
