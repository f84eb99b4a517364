package main

import (
	"strings"

	"github.com/urfave/cli/v2"
)

const examplesHeading = "\n\nExamples:\n"

// splitUsage reads a verb's UsageText, which is its synopsis, an empty line, and its examples.
func splitUsage(verb *cli.Command) (synopsis string, examples []string) {
	synopsis, rest, _ := strings.Cut(strings.Replace(verb.UsageText, examplesHeading, "\n\n", 1), "\n\n")
	for line := range strings.Lines(rest) {
		examples = append(examples, strings.TrimSpace(line))
	}
	return synopsis, examples
}

// labelExamples sets a verb's examples apart from its synopsis, in --help and in the man page.
func labelExamples(verb *cli.Command) {
	if synopsis, examples := splitUsage(verb); len(examples) > 0 {
		verb.UsageText = synopsis + examplesHeading + "  " + strings.Join(examples, "\n  ")
	}
}
