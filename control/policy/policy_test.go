package policy

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/cudaguard/cudaguard/control/quota"
)

const sample = `# The first rule that matches a job gives its limits.
rules:
  - job: sweep-*
    user: root
    quota: 8GiB
    on-quota: signal:USR1
  - namespace: [research, staging]
    pod: web-?
    quota: 25%,1=4GiB
  - container: 0123456789ab
    process-quota: 2GiB
    real-size: true
  - quota: 50%
`

// meaning is what the rules give to a few jobs, in bytes on the second of two cards of 32 GiB.
func meaning(t *testing.T, text string) string {
	t.Helper()
	rules, err := Parse([]byte(text))
	if err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	var results []string
	for _, job := range []Job{
		{Name: "sweep-a/b"}, {Name: "sweep-1", UID: 7}, {UID: 7, Namespace: "staging", Pod: "Web-1"}, {UID: 7, Pod: "web-1"},
		{ContainerIDs: []string{"0123456789abcdef"}},
	} {
		limits := rules.For(job).Limits
		limit, _ := quota.ParseLimit(limits[quota.Quota] + limits[quota.ProcessQuota])
		gib := limit.Bytes(quota.Card{Index: 1, TotalBytes: 32 << 30}) >> 30
		results = append(results, fmt.Sprint(gib, strings.ToLower(limits[quota.OnQuota]), limits[quota.RealSize]))
	}
	return strings.Join(results, " | ")
}

func TestEverySpellingMeansTheSame(t *testing.T) {
	wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+sample)))
	change := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(sample) }
	for name, text := range map[string]string{
		"plain":      sample,
		"BOM":        "\ufeff" + sample,
		"CRLF":       change("\n", "\r\n"),
		"UTF-16":     string(wide),
		"upper case": strings.ToUpper(sample),
		"keys":       change("on-quota", "OnQuota", "process-quota", "process_quota"),
		"sizes":      change("8GiB", "8 gb", "4GiB", "4096Mi", "2GiB", "2147483648", "50%", "'50 %'"),
		"lists":      change("[research, staging]", "research, staging", "25%,1=4GiB", "[25%, 1=4GiB]"),
		"by card":    change("25%,1=4GiB", "{0: 25%, 1: 4GiB}"),
		"pasted":     change("  ", "\u00a0\u00a0"),
		"markers":    "---\n" + sample + "---\n",
	} {
		if got, want := meaning(t, text), "8signal:usr1 | 16 | 4 | 16 | 21"; got != want {
			t.Errorf("%s means %q, not %q", name, got, want)
		}
	}
}

func TestFaultsNameTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"":                                                          "it is empty",
		"# nothing yet\n":                                           "it is empty",
		"rules:\n":                                                  "line 1: `rules:` needs a list",
		"- quota: 1g\n":                                             "line 1: a policy begins with",
		"rules: []\nquota: 1g\n":                                    `line 2: there is no key "quota" at the top`,
		"rules: []\nRules: []\n":                                    `line 2: "Rules" was already given on line 1`,
		"rules: []\n---\nrules: []\n":                               "line 2: a second document",
		"rules:\n- 8GiB\n":                                          "line 2: a rule is lines of",
		"rules:\n- job: a\n  qouta: 1g\n":                           `line 3: there is no key "qouta"`,
		"rules:\n- quota: 1g\n  QUOTA: 2g\n":                        `line 3: "QUOTA" was already given on line 2`,
		"rules:\n- job: a\n  quota: 8 gigs\n":                       "line 3: quota:",
		"rules:\n- job: a\n  quota:\n":                              "line 3: quota: it needs a value",
		"rules:\n- job: []\n  quota: 1g\n":                          "line 2: job: its list is empty",
		"rules:\n- job: a\n":                                        "line 2: this rule sets no limit",
		"rules:\n- job: 'a['\n  quota: 1g\n":                        "line 2: job: \"a[\" is not a pattern",
		"rules:\n- job: “a”\n  quota: 1g\n":                         "curly quotes",
		"rules:\n- user: n0-one\n  quota: 1g\n":                     `line 2: user: this machine has no user "n0-one"`,
		"rules:\n- quota: 2g\n  burst: 1g\n":                        "line 3: burst: the burst is below the quota",
		"```yaml\nrules: []\n```\n":                                 "line 1: found character",
		"rules:\n- job: a\n\tquota: 1g\n":                           "indent with spaces",
		"rules:\n- quota: 1g\n- {job: a, quota: 2g}\n":              "line 3: the rule on line 2 already takes",
		"rules:\n- {job: [a, b], quota: 1g}\n- {job: A, quota: 2g}": "line 3: the rule on line 2 already takes",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q gave %v, not %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add("rules: &a [*a, {quota: &b [*b]}]")
	f.Add("\ufeffRules:\r\n- {User: [0, 7], POD: 'a[b-c]?', quota: {0: 1g, GPU-6f: 5%}, burst: 2g, grace: 1h30m}\r\n")
	f.Add("rules:\n- job: a\n  quota: |\n    1g\n    CUDAGUARD_ON_QUOTA=warn\n")
	f.Fuzz(func(t *testing.T, text string) {
		rules, err := Parse([]byte(text))
		if err != nil && (rules != nil || strings.Contains(err.Error(), "\n")) {
			t.Errorf("%q gives %d rules and the error %q", text, len(rules), err)
		}
		rules.For(Job{Name: text, Pod: text, ContainerIDs: []string{text}})
		for _, rule := range rules {
			if len(quota.ParsePolicy(rule.Limits.String())) != len(rule.Limits) {
				t.Errorf("%q smuggles a line into its limits: %q", text, rule.Limits)
			}
			// What the library cannot read, it answers by refusing every request.
			if err := quota.ParsePolicy(rule.Limits.String()).Check(nil); err != nil {
				t.Errorf("%q gives limits that are wrong: %v", text, err)
			}
		}
	})
}
