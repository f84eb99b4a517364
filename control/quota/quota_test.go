package quota

import (
	"errors"
	"maps"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
)

const gib = 1 << 30

var cards = []Card{
	{0, "GPU-00aa0000-0000-0000-0000-000000000000", 16 * gib},
	{1, "GPU-11bb0000-0000-0000-0000-000000000000", 16 * gib},
	{2, "GPU-6f1c0000-0000-0000-0000-000000000000", 80 * gib},
}

// sharedCases returns the table that the library's reader is tested on too.
func sharedCases(t testing.TB) map[string]string {
	table, err := os.ReadFile("../../testdata/sizes.tsv")
	if err != nil {
		t.Fatal(err)
	}
	cases := map[string]string{}
	for line := range strings.Lines(string(table)) {
		if text, want, ok := strings.Cut(strings.TrimSpace(line), "\t"); ok && line[0] == '"' {
			cases[text[1:len(text)-1]] = want
		}
	}
	if len(cases) == 0 {
		t.Fatal("the table of sizes is empty")
	}
	return cases
}

func TestSizesAgreeWithTheSharedTable(t *testing.T) {
	for text, want := range sharedCases(t) {
		got := "error"
		if limit, err := ParseLimit(text); err == nil {
			got = strconv.FormatUint(limit.Bytes(cards[0]), 10)
			if limit.Bytes(cards[0]) == Unlimited {
				got = "unlimited"
			}
		}
		if got != want {
			t.Errorf("%q is %s, want %s", text, got, want)
		}
	}
}

func TestListsGiveEachCardItsOwnLimit(t *testing.T) {
	for text, want := range map[string][3]uint64{
		"8GiB,1=4GiB,GPU-6f1c=25%":   {8 * gib, 4 * gib, 20 * gib},
		" gpu-6F1C = 25% , 8g ,01=0": {8 * gib, 0, 20 * gib},
		"1=4g":                       {Unlimited, 4 * gib, Unlimited},
		"2=1g,GPU-6f1c=2g":           {Unlimited, Unlimited, 1 * gib},
		"50%,0=none":                 {Unlimited, 8 * gib, 40 * gib},
	} {
		limit, err := ParseLimit(text)
		if err != nil {
			t.Fatal(err)
		}
		for i, card := range cards {
			if got := limit.Bytes(card); got != want[i] {
				t.Errorf("%q gives card %d %d bytes, want %d", text, i, got, want[i])
			}
		}
	}
}

func TestBadListsAreRefused(t *testing.T) {
	long := "1g"
	for i := range maxItems {
		long += "," + strconv.Itoa(i) + "=1g"
	}
	for _, text := range []string{"1g,2g", "0=1g,00=2g", "GPU-a=1g,gpu-A=1g", "1g,", "=1g", "0=", "a=1g", "GPU-=1g", "GPU-x=1g", "-1=1g", long} {
		if _, err := ParseLimit(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestGrace(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"500ms": 500 * time.Millisecond, "60": time.Minute, "1.5": 1500 * time.Millisecond,
		"5M": 5 * time.Minute, "1h30m": 90 * time.Minute, " 60s ": time.Minute, "0": 0,
	} {
		if got, err := ParseGrace(text); err != nil || got != want {
			t.Errorf("%q is %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "s", "-1s", "1d", "1us", "1h30", "1 2s", "99999999999h"} {
		if _, err := ParseGrace(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestCheckNamesTheVariableAtFault(t *testing.T) {
	for _, c := range []struct {
		policy Policy
		cards  []Card
		fault  string
	}{
		{Policy{Quota: "8g", Burst: "10g", Grace: "1m", OnQuota: "Signal:sigUSR1", RealSize: "1"}, cards, ""},
		{Policy{Quota: "", Burst: "", OnQuota: ""}, nil, ""},
		{Policy{Quota: "50%", Burst: "10g"}, nil, ""},
		{Policy{Quota: "50%", Burst: "10g"}, cards, Burst},
		{Policy{Quota: "50%", Burst: "40%"}, nil, Burst},
		{Policy{Quota: "1g,1=8g", Burst: "2g"}, nil, Burst},
		{Policy{Burst: "10g"}, nil, Burst},
		{Policy{Quota: "7=1g"}, nil, ""},
		{Policy{Quota: "7=1g"}, cards, Quota},
		{Policy{ProcessQuota: "8GB!"}, nil, ProcessQuota},
		{Policy{OnQuota: "signal:SEGV"}, nil, OnQuota},
		{Policy{OnQuota: "kill"}, nil, OnQuota},
		{Policy{RealSize: "2"}, nil, RealSize},
		{Policy{"PATH": "/"}, nil, "PATH"},
	} {
		fault := &Error{}
		if err := c.policy.Check(c.cards); err != nil && !errors.As(err, &fault) {
			t.Fatal(err)
		}
		if fault.Variable != c.fault {
			t.Errorf("%v: the fault is in %q, want %q", c.policy, fault.Variable, c.fault)
		}
	}
}

func TestPolicyTextRoundTrips(t *testing.T) {
	policy := Policy{Quota: "8GiB,1=4 GiB", Burst: ""}
	if got := ParsePolicy(policy.String()); !maps.Equal(got, policy) {
		t.Errorf("got %v, want %v", got, policy)
	}
}

func FuzzPolicy(f *testing.F) {
	for text := range sharedCases(f) {
		f.Add(text, "8GiB,1=4GiB,GPU-6f1c=25%")
	}
	f.Fuzz(func(t *testing.T, quota, burst string) {
		policy := Policy{Quota: quota, Burst: burst}
		_, _ = ParseGrace(quota)
		if policy.Check(nil) != nil || policy.Check(cards) != nil {
			return
		}
		for _, card := range cards {
			low, high := policy.limit(Quota).Bytes(card), policy.limit(Burst).Bytes(card)
			if low != Unlimited && high < low {
				t.Fatalf("a burst of %d passed under a quota of %d", high, low)
			}
		}
		if err := ParsePolicy(policy.String()).Check(cards); err != nil {
			t.Fatalf("writing the policy spoiled it: %v", err)
		}
	})
}
