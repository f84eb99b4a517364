package coretest

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/control/quota"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

var limitsCard = quota.Card{Index: 1, UUID: "GPU-6f1c0000-0000-0000-0000-000000000000", TotalBytes: 16 * rig.GiB}

// readerInC returns a function that gives one column of what testdata/library/limits.c prints.
func readerInC(t *testing.T) func(variable, value string, column int) string {
	m := newMachine(t)
	program := rig.Compile(t, source("limits.c"), rig.NoRuntime, "-D_GNU_SOURCE", "-I"+filepath.Join(rig.Root(), "shim"))
	return func(variable, value string, column int) string {
		cmd := m.Command(program)
		cmd.Env = append(cmd.Env, variable+"="+value)
		fields := strings.Fields(m.Finish(cmd).Stdout)
		return fields[min(column, len(fields)-1)]
	}
}

func TestSizesAreReadAsTheTableSays(t *testing.T) {
	read := readerInC(t)
	for line := range strings.Lines(string(must(os.ReadFile(filepath.Join(rig.Root(), "testdata", "sizes.tsv"))))) {
		quoted, want, _ := strings.Cut(strings.TrimSpace(line), "\t")
		if strings.HasPrefix(line, "#") || quoted == `""` { // an empty variable is an unset one
			continue
		}
		want = strings.Replace(want, "unlimited", fmt.Sprint(quota.Unlimited), 1)
		if got := read(quota.Quota, must(strconv.Unquote(quoted)), 0); got != want {
			t.Errorf("%s is read as %s, want %s", quoted, got, want)
		}
	}
}

func scramble(random *rand.Rand, pieces []string) string {
	var text string
	for range 1 + random.IntN(4) {
		text += pieces[random.IntN(len(pieces))]
	}
	return text
}

func TestTheTwoReadersAgree(t *testing.T) {
	read := readerInC(t)
	random := rand.New(rand.NewPCG(1, 2))
	for range 250 {
		text := scramble(random, []string{"8", "1.5", "2g", " GiB", "25%", "none", "1=4g,", "0 = 1k,", "gpu-6F1c=3m,", "GPU-7=1,", ",", "=", "i", "."})
		want := "error"
		if limit, err := quota.ParseLimit(text); err == nil {
			want = fmt.Sprint(limit.Bytes(limitsCard))
		}
		if got := read(quota.Quota, text, 0); got != want {
			t.Errorf("quota %q: C reads %s, Go %s", text, got, want)
		}
	}
	for range 100 {
		text := scramble(random, []string{"60", "1.5", "s", "5m", "1h", "20ms", " ", "d"})
		want := "error"
		if grace, err := quota.ParseGrace(text); err == nil {
			want = fmt.Sprint(int64(grace))
		}
		if got := read(quota.Grace, text, 2); got != want {
			t.Errorf("grace %q: C reads %s, Go %s", text, got, want)
		}
	}
	for _, text := range []string{"deny", "WARN", " signal:usr1 ", "signal:SIGTERM", "signal: TERM", "signal:", "signal:SEGV", "signal:9", "kill"} {
		accepted := quota.Policy{quota.Quota: "1g", quota.OnQuota: text}.Check(nil) == nil
		if got := read(quota.OnQuota, text, 3); (got != "error") != accepted {
			t.Errorf("action %q: C reads %s, Go accepts it: %v", text, got, accepted)
		}
	}
}
