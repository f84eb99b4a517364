package main

import (
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/urfave/cli/v2"
)

// manEnding is the part of the page that no verb defines.
const manEnding = `.SH EXIT STATUS
\fBexec\fR exits as the job did; its own failures are 125, 126 and 127.
The other verbs exit 0, or 1 if they fail, or 2 if the command line makes no sense.
\fBcheck\fR exits 3 for a run that breaks a limit, and 4 for one that it cannot judge.
.SH ENVIRONMENT
A variable in brackets after a flag gives its default.
The library reads others, which \fIenvironment.md\fR in the manual lists.
.SH SEE ALSO
The manual, in \fI/usr/share/doc/cudaguard\fR, and \fBnvidia\-smi\fR(1).
`

func manCommand() *cli.Command {
	return &cli.Command{
		Name:   "man",
		Usage:  "print the man page, for packages or for `man -l -`",
		Hidden: true,
		Action: func(c *cli.Context) error {
			_, err := io.WriteString(c.App.Writer, manPage(c.App))
			return err
		},
	}
}

// manPage writes roff from the definitions that --help prints.
func manPage(app *cli.App) string {
	var page strings.Builder
	fmt.Fprintf(&page, ".TH CUDAGUARD 1 \"\" cudaguard \"User Commands\"\n.nh\n.ad l\n.SH NAME\ncudaguard \\- %s\n", roff(app.Usage))
	fmt.Fprintf(&page, ".SH SYNOPSIS\n%s\n.SH OPTIONS\n", roffLines(app.UsageText))
	everywhere := map[string]bool{}
	for _, flag := range app.VisibleFlags() {
		everywhere[flag.Names()[0]] = true
		writeManFlag(&page, flag)
	}
	page.WriteString(".SH VERBS\n")
	for _, verb := range app.VisibleCommands() {
		if verb.Name == "help" {
			continue
		}
		fmt.Fprintf(&page, ".SS %s: %s\n", verb.Name, roff(verb.Usage))
		usage := verb.UsageText
		if usage == "" {
			usage = "cudaguard " + verb.Name + " [flags] " + verb.ArgsUsage
		}
		fmt.Fprintln(&page, roffLines(usage))
		for paragraph := range strings.SplitSeq(verb.Description, "\n\n") {
			if strings.Contains(paragraph, "  ") { // laid out by hand
				fmt.Fprintf(&page, ".PP\n%s\n", roffLines(paragraph))
			} else if paragraph != "" {
				fmt.Fprintf(&page, ".PP\n%s\n", roff(paragraph))
			}
		}
		for _, flag := range verb.VisibleFlags() {
			if !everywhere[flag.Names()[0]] {
				writeManFlag(&page, flag)
			}
		}
	}
	return page.String() + manEnding
}

func writeManFlag(page io.Writer, flag cli.Flag) {
	names, meaning, _ := strings.Cut(flag.String(), "\t")
	fmt.Fprintf(page, ".TP\n.B %s\n%s\n", roff(names), roff(strings.TrimSuffix(meaning, " (default: false)")))
}

var (
	roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, `"`, `\(dq`, "'", `\(aq`, "\n.", "\n\\&.")
	quotedCode  = regexp.MustCompile("`([^`]*)`")
)

func roff(text string) string {
	return quotedCode.ReplaceAllString(roffEscapes.Replace("\n" + text)[1:], `\fB$1\fR`)
}

func roffLines(text string) string { return ".nf\n" + roff(text) + "\n.fi" }
