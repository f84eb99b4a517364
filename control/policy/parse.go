package policy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/cudaguard/cudaguard/control/quota"
)

const (
	selectorKeys = "job, user, namespace, pod, container"
	limitKeys    = "quota, process-quota, burst, grace, on-quota, real-size"
)

var variables = map[string]string{
	"quota": quota.Quota, "processquota": quota.ProcessQuota, "burst": quota.Burst,
	"grace": quota.Grace, "onquota": quota.OnQuota, "realsize": quota.RealSize,
}

// Parse reads a policy. Its error names the line.
func Parse(text []byte) (Rules, error) {
	list, err := listOfRules(text)
	if err != nil {
		return nil, err
	}
	var rules Rules
	for _, node := range list.Content {
		rule, err := parseRule(node)
		if err != nil {
			return nil, err
		}
		if at := slices.IndexFunc(rules, func(earlier Rule) bool { return earlier.hides(&rule) }); at >= 0 {
			return nil, fault(node, "the rule on line %d already takes every job that this one matches; "+
				"the first match wins, so move this one up or remove it", rules[at].Line)
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// listOfRules insists on the list, so that a file which was emptied by accident lifts no limit.
func listOfRules(text []byte) (*yaml.Node, error) {
	var document, extra yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(plainSpaces(text)))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil, errors.New("it is empty; for a policy without rules, write `rules: []`")
	} else if err != nil {
		return nil, notYAML(err)
	}
	if err := decoder.Decode(&extra); err != nil && !errors.Is(err, io.EOF) {
		return nil, notYAML(err)
	} else if err == nil && extra.Content[0].Tag != "!!null" {
		return nil, fault(&extra, "a second document begins here; put all the rules in one list")
	}

	top := document.Content[0]
	if top.Kind != yaml.MappingNode || len(top.Content) == 0 {
		return nil, fault(top, "a policy begins with `rules:`, and then lists them")
	}
	var list *yaml.Node
	err := eachPair(top, func(name string, key, value *yaml.Node) error {
		if name != "rules" {
			return fault(key, "there is no key %q at the top; a policy has only `rules:`", key.Value)
		}
		if list = value; list.Kind != yaml.SequenceNode {
			return fault(key, "`rules:` needs a list, each rule beginning with a dash; for none, write `rules: []`")
		}
		return nil
	})
	return list, err
}

// plainSpaces undoes what copying from a web page does to a file.
func plainSpaces(text []byte) []byte {
	return bytes.ReplaceAll(text, []byte("\u00a0"), []byte(" "))
}

func notYAML(err error) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	if strings.HasPrefix(message, "found character") {
		message = "line 1: " + message // the library numbers every line but that one
	}
	return fmt.Errorf("%s; a policy is YAML in UTF-8: indent with spaces, and quote a value that begins with * or [", message)
}

func fault(at *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", at.Line, fmt.Sprintf(format, args...))
}

// eachPair gives each key's name in lower case and letters only, so that on-quota and OnQuota are one.
func eachPair(mapping *yaml.Node, visit func(name string, key, value *yaml.Node) error) error {
	lines := map[string]int{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key := pair[0]
		name := strings.NewReplacer("-", "", "_", "", " ", "").Replace(strings.ToLower(key.Value))
		if first, repeated := lines[name]; repeated {
			return fault(key, "%q was already given on line %d; remove one, or begin a new rule with a dash", key.Value, first)
		}
		lines[name] = key.Line
		if err := visit(name, key, unalias(pair[1])); err != nil {
			return err
		}
	}
	return nil
}

func unalias(node *yaml.Node) *yaml.Node {
	if node.Alias != nil {
		return node.Alias
	}
	return node
}

func parseRule(node *yaml.Node) (Rule, error) {
	rule := Rule{Line: node.Line, Limits: quota.Policy{}}
	if node.Kind != yaml.MappingNode {
		return rule, fault(node, "a rule is lines of `key: value`, such as `quota: 8GiB`")
	}
	patterns := map[string]*[]string{"job": &rule.names, "namespace": &rule.namespaces, "pod": &rule.pods, "container": &rule.containers}
	keys := map[string]*yaml.Node{}
	err := eachPair(node, func(name string, key, value *yaml.Node) error {
		if patterns[name] == nil && name != "user" && variables[name] == "" {
			return fault(key, "there is no key %q; a rule chooses jobs by %s, and sets %s", key.Value, selectorKeys, limitKeys)
		}
		words, err := wordsOf(value)
		switch {
		case err != nil:
		case name == "user":
			rule.uids, err = convertAll(words, uidOf)
		case patterns[name] != nil:
			*patterns[name], err = convertAll(words, patternOf)
		default:
			keys[variables[name]] = key
			rule.Limits[variables[name]] = limitOf(variables[name], words)
		}
		if err != nil {
			return fault(key, "%s: %v", key.Value, err)
		}
		return nil
	})
	if err != nil {
		return rule, err
	}
	if len(rule.Limits) == 0 {
		return rule, fault(node, "this rule sets no limit; give it a quota, which may be `none`")
	}
	var wrong *quota.Error
	if errors.As(rule.Limits.Check(nil), &wrong) {
		return rule, fault(keys[wrong.Variable], "%s: %v", keys[wrong.Variable].Value, wrong.Err)
	}
	shutOutVariables(rule.Limits)
	return rule, nil
}

// shutOutVariables keeps a job's own burst or `warn` from undoing the quota that a rule gives it.
func shutOutVariables(limits quota.Policy) {
	if limits[quota.Quota] == "" && limits[quota.ProcessQuota] == "" {
		return
	}
	for _, name := range []string{quota.Burst, quota.Grace, quota.OnQuota} {
		if _, given := limits[name]; !given {
			limits[name] = ""
		}
	}
}

// wordsOf reads a value or a list of them. In a mapping each pair is KEY=VALUE, as in a limit by card.
func wordsOf(value *yaml.Node) ([]string, error) {
	items, width := value.Content, 1
	switch value.Kind {
	case yaml.ScalarNode:
		items = []*yaml.Node{value}
	case yaml.MappingNode:
		width = 2
	}
	var words []string
	for item := range slices.Chunk(items, width) {
		var parts []string
		for _, part := range item {
			if part = unalias(part); part.Kind != yaml.ScalarNode || part.Tag == "!!null" || strings.TrimSpace(part.Value) == "" {
				return nil, errors.New("it needs a value, or a list of plain values")
			}
			parts = append(parts, strings.TrimSpace(part.Value))
		}
		words = append(words, strings.Join(parts, "="))
	}
	if len(words) == 0 {
		return nil, errors.New("its list is empty; give it a value, or remove the key")
	}
	return words, nil
}

// convertAll also splits at commas, since `alice, bob` is a list to everyone but YAML.
func convertAll[T any](words []string, convert func(string) (T, error)) (converted []T, err error) {
	for word := range strings.SplitSeq(strings.Join(words, ","), ",") {
		item, err := convert(strings.TrimSpace(word))
		if err != nil {
			return nil, err
		}
		converted = append(converted, item)
	}
	return converted, nil
}

func uidOf(word string) (int, error) {
	if uid, err := strconv.ParseUint(word, 10, 32); err == nil {
		return int(uid), nil
	}
	for _, name := range []string{word, strings.ToLower(word)} {
		if found, err := user.Lookup(name); err == nil {
			return strconv.Atoi(found.Uid)
		}
	}
	return 0, fmt.Errorf("this machine has no user %q; give a name that `id` knows here, or a number", word)
}

func patternOf(word string) (string, error) {
	if _, err := path.Match(word, ""); err != nil || word == "" {
		return "", fmt.Errorf("%q is not a pattern; use *, ? and [a-z] as in a shell", word)
	}
	// Taken as part of the name, these would make the rule match nothing, in silence.
	if strings.ContainsFunc(word, func(r rune) bool { return unicode.In(r, unicode.Pi, unicode.Pf, unicode.Cf) }) {
		return "", fmt.Errorf("%+q has curly quotes or an invisible character; type it again", word)
	}
	return strings.ToLower(word), nil
}

func limitOf(variable string, words []string) string {
	value := strings.Join(words, ",")
	switches := map[string]string{"true": "1", "yes": "1", "on": "1", "false": "0", "no": "0", "off": "0"}
	if digit, ok := switches[strings.ToLower(value)]; ok && variable == quota.RealSize {
		return digit
	}
	return value
}

// Read returns the content of a policy's file.
func Read(name string) ([]byte, error) {
	const largest = 1 << 20
	info, err := os.Stat(name)
	switch {
	case err != nil:
		return nil, errors.Unwrap(err)
	case !info.Mode().IsRegular() || info.Size() > largest:
		return nil, errors.New("it is not a plain file of under 1 MiB")
	}
	text, err := os.ReadFile(name)
	return text, errors.Unwrap(err)
}
