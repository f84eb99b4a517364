package page

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/testdata/rig"
)

func TestVerb(t *testing.T) {
	m, cudaguard := rig.New(t), rig.Binary(t)
	file := named(t, func(what string) string { return "secret-" + what }).Path()
	m.Output(cudaguard, "report", file)
	written := filepath.Join(m.Dir, "report.html")
	page := string(must(os.ReadFile(written)))
	if piped := m.Output(cudaguard, "report", file, "-o", "-"); piped != page || !strings.Contains(page, "secret-source") {
		t.Error("report.html and standard output are not the same whole page")
	}
	if strings.Contains(m.Output(cudaguard, "report", file, "-o", "-", "--redact"), "secret-source") {
		t.Error("--redact left a source line")
	}

	for _, bad := range []struct{ args, want string }{
		{"", "no run"},
		{file + " --at step:999", "step"},
		{file + " --at soon", "is not a moment"},
		{file + " -o missing/page.html", "cannot write missing/page.html"},
		{file + " -o .", "is a folder"},
		{file + " -o " + file, "would be lost"},
		{file + " -o /dev/full", "no space left"},
		{written, "not a"},
	} {
		result := m.Run(cudaguard, strings.Fields("report "+bad.args)...)
		if result.Code == 0 || !strings.Contains(result.Stderr, bad.want) || strings.Count(result.Stderr, "\n") != 1 {
			t.Errorf("report %s: status %d, %q; want one line with %q", bad.args, result.Code, result.Stderr, bad.want)
		}
	}
	if string(must(os.ReadFile(written))) != page {
		t.Error("a failed command changed the page that was there")
	}
}
