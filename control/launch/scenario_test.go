package launch

import (
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/testdata/rig"
)

func TestTheDemoIsDiagnosed(t *testing.T) {
	m := newMachine(t)
	result := m.Run(rig.Binary(t), "exec", rig.Compile(t, rig.Root()+"/testdata/demo/pipeline.c"))
	if d := m.dump(); d.Diagnosis.Cause != "growth" || !strings.Contains(result.Stderr, "&histogram") {
		t.Errorf("the cause is %s, and exec said:\n%s", d.Diagnosis.Cause, result.Stderr)
	}
}
