package complete

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/store"
	"github.com/cudaguard/cudaguard/testdata/synth"
)

func TestAnswers(t *testing.T) {
	dir, other := t.TempDir(), t.TempDir()
	for id, folder := range map[string]string{"7f3a09c1": dir, "c41d55e0": other, "$(boom)": dir} {
		s := synth.New(1, 1)
		s.Run.Command = []string{"x\n\x1b[2J"}
		s.End(0)
		if err := os.Rename(s.Finish(t, s.Create(t, folder, store.Options{})), filepath.Join(folder, id+".db")); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("OTHER", other)
	storeFlag := Flag{Names: []string{"--store"}, Value: &Value{File: true}}
	program := Verb{Flags: []Flag{storeFlag}, Verbs: []Verb{
		{Name: "exec", Operand: Value{Command: true}, Flags: []Flag{{Names: []string{"--quota"}, Value: &Value{}}}},
		{Name: "export", Operand: Value{Run: true}, Flags: []Flag{
			storeFlag, {Names: []string{"--json"}}, {Names: []string{"--output", "-o"}, Value: &Value{File: true}},
			{Names: []string{"--at"}, Value: &Value{Words: []string{"peak", "step:"}}},
		}},
	}}
	descriptions := regexp.MustCompile("\t[^\x1b\n]*")
	for typed, want := range map[string]string{
		"":                         "words exec export",
		"--store x exp":            "words export",
		"nonsense ":                "words",
		"export ":                  "words 7f3a09c1",
		"export --json 7":          "words 7f3a09c1",
		"export ./":                "files",
		"export --store $OTHER ":   "words c41d55e0",
		"--store=$OTHER export ":   "words c41d55e0",
		"export 7f3a --":           "words --store --json --output --at",
		"export -- --":             "files",
		"export --at ":             "words peak step:",
		"export --at=s":            "words --at=step:",
		"export --json=":           "words",
		"export -o ":               "files",
		"exec --q":                 "words --quota",
		"exec --quota ":            "words",
		"exec --quota 1g py":       "command 3",
		"exec -- python --quota x": "command 2",
	} {
		var out strings.Builder
		if err := Answer(&out, program, dir, strings.Split(typed, " ")); err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(strings.Fields(descriptions.ReplaceAllString(out.String(), "")), " "); got != want {
			t.Errorf("%q gives %q, not %q", typed, got, want)
		}
	}
}
