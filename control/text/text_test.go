package text

import (
	"math"
	"os/exec"
	"strings"
	"testing"
	"time"
)

func want(t *testing.T, pairs [][2]string) {
	t.Helper()
	for _, pair := range pairs {
		if pair[0] != pair[1] {
			t.Errorf("got %q, want %q", pair[0], pair[1])
		}
	}
}

func TestSafeSpellsOutWhatWouldDriveATerminal(t *testing.T) {
	want(t, [][2]string{
		{Safe("modèle 训练.py"), "modèle 训练.py"},
		{Safe("a\x1b[2Jb\r\n"), `a\x1b[2Jb\r\n`},
		{Safe("\u009b\u202e\u2028"), `\u009b\u202e\u2028`},
		{Safe("\xff\xc3"), `\xff\xc3`},
	})
}

func TestAShellReadsACommandBackAsItWas(t *testing.T) {
	args := []string{"--lr=0.1", "", "two words", "it's", `"$HOME"`, "*", "~", `back\slash`, "#"}
	printed, err := exec.Command("sh", "-c", `printf '%s\n' `+Command(args...)).Output()
	if err != nil || string(printed) != strings.Join(args, "\n")+"\n" {
		t.Errorf("%s is read as %q, %v", Command(args...), printed, err)
	}
	want(t, [][2]string{{Command("it's\n\\"), `$'it\'s\n\\'`}})
}

func TestFiguresRoundIntoTheNextUnit(t *testing.T) {
	want(t, [][2]string{
		{Size(1023), "1023 B"},
		{Size(1<<20 - 1), "1.0 MiB"},
		{Size(100<<20 - 1), "100 MiB"},
		{Size(math.MaxUint64), "unknown"},
		{Change(math.MinInt64), "-8.0 EiB"},
		{Duration(12500 * time.Millisecond), "12.5 s"},
		{Duration(2*time.Minute - time.Millisecond), "2 min"},
		{Duration(200 * time.Minute), "3 h 20 min"},
		{Seconds(12500 * time.Millisecond), "12.5s"},
		{Count(-127000), "-127,000"},
		{Plural(2000, "process"), "2,000 processes"},
	})
}

func TestLayoutCountsColumnsAndNotBytes(t *testing.T) {
	red := Style{Colour: true}.Red
	table := Table{Columns: []Column{{Title: "Size", Right: true}, {Title: "Unused"}, {Title: "Site"}}}
	table.Row("1 B", "", strings.Repeat("x", 100))
	var printed strings.Builder
	if err := table.Write(&printed, Style{}); err != nil {
		t.Fatal(err)
	}
	want(t, [][2]string{
		{Pad(red("训练"), 5), red("训练") + " "},
		{Clip("训练训练", 6), "训练…"},
		{Wrap("> ", "grows by 32 MiB a step", 14), "> grows by\n  32 MiB a\n  step\n"},
		{printed.String(), "Size  Site\n 1 B  " + strings.Repeat("x", 73) + "…\n"},
	})
}
