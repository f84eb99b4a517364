package shim_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/testdata/rig"
)

func TestMarksNameStepsAndPhases(t *testing.T) {
	t.Parallel()
	program := rig.Compile(t, stackProgram("marks.c"))
	if output := rig.New(t).Output(program); output != "alone\n" {
		t.Errorf("without the library the program printed %q", output)
	}
	m := tracedMachine(t)
	m.Output(program)
	tr := readTrace(t, m)
	marks := tr.marks()
	want := []string{"step 1", "+train", "step 2", "-", "+evaluate", "-", "+request 0"}
	if !slices.Equal(marks[:len(want)], want) {
		t.Errorf("the marks begin %q, want %q", marks[:len(want)], want)
	}
	// Past the limit new names are dropped, and known ones are not.
	want = []string{"+request 1021", "-", "+train"}
	if last := marks[len(marks)-len(want):]; !slices.Equal(last, want) {
		t.Errorf("the marks end %q, want %q", last, want)
	}
	if note := tr.facts.Get("note"); !strings.Contains(note, "1,024 different names") {
		t.Errorf("the note is %q", note)
	}
}
