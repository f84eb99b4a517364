//go:build tools

package deploytest

import (
	"encoding/json"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/testdata/node"
	"github.com/cudaguard/cudaguard/testdata/rig"
)

func TestAlertRules(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Output(node.Tool(t, "promtool"), "check", "config", deployed("prometheus/prometheus.yaml"))
	m.Output(node.Tool(t, "promtool"), "test", "rules", deployed("prometheus/alerts_test.yaml"))
	tests := read(t, deployed("prometheus/alerts_test.yaml"))
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, deployed("prometheus/alerts.yaml")), -1) {
		if !strings.Contains(tests, alert[1]) {
			t.Errorf("no test raises %s", alert[1])
		}
	}
}

// busyNode returns an agent that has a series of every metric.
func busyNode(t *testing.T, m *rig.Machine) *node.Agent {
	agent := node.Serve(t, m)
	node.StartJob(t, m, "CUDAGUARD_JOB=steady", "CUDAGUARD_QUOTA=1GiB").Expect("take 100", "ok")
	node.StartJob(t, m, "CUDAGUARD_JOB=leaky", "CUDAGUARD_QUOTA=1GiB").Expect("leak 16", "")
	agent.AwaitSum(1, "cudaguard_job_failed")
	agent.AwaitSum(400*rig.MiB, "cudaguard_job_usage_bytes")
	agent.AwaitSum(400*rig.MiB, "cudaguard_card_used_bytes")
	return agent
}

type prometheus struct {
	t   *testing.T
	url string
}

// startPrometheus runs deploy/'s configuration, with only the target and the intervals changed.
func startPrometheus(t *testing.T, m *rig.Machine, agent *node.Agent) prometheus {
	config := strings.NewReplacer(
		"127.0.0.1:9481", strings.TrimPrefix(agent.URL, "http://"), "15s", "1s", "alerts.yaml", deployed("prometheus/alerts.yaml"),
	).Replace(read(t, deployed("prometheus/prometheus.yaml")))
	path := write(t, filepath.Join(m.Dir, "prometheus.yaml"), "global: {evaluation_interval: 1s}\n"+config, 0o600)
	address := node.FreeAddress(t)
	daemon := node.Start(t, m.Command(node.Tool(t, "prometheus"), "--config.file", path, "--storage.tsdb.path", t.TempDir(), "--web.listen-address", address))
	daemon.AwaitLog("ready to receive web requests")
	return prometheus{t, "http://" + address}
}

// await waits until a query gives some series.
func (p prometheus) await(query string) {
	p.t.Helper()
	node.Await(p.t, func() string {
		status, body := node.Get(p.url + "/api/v1/query?query=" + url.QueryEscape(query))
		var answer struct{ Data struct{ Result []any } }
		if status != 200 || json.Unmarshal([]byte(body), &answer) != nil {
			p.t.Fatalf("%s gave %d: %s", query, status, body)
		}
		if len(answer.Data.Result) == 0 {
			return query + " gives nothing"
		}
		return ""
	})
}

// dashboardQueries returns the dashboard's queries, as Grafana sends them when all nodes and users are chosen.
func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct{ Targets []struct{ Expr string } }
	}
	node.Check(t, json.Unmarshal([]byte(read(t, deployed("grafana/dashboard.json"))), &dashboard))
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, regexp.MustCompile(`^label_values\((\w+), (\w+)\)$`).ReplaceAllString(variable.Query, `$1{$2!=""}`))
		}
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.NewReplacer("$instance", ".*", "$user", ".*", "$__range", "1h").Replace(target.Expr))
		}
	}
	if len(queries) < len(dashboard.Panels) || len(queries) == 0 {
		t.Fatalf("%d panels have %d queries", len(dashboard.Panels), len(queries))
	}
	return queries
}

func TestPrometheusScrapesServe(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	agent := busyNode(t, m)
	p := startPrometheus(t, m, agent)

	lint := m.Command(node.Tool(t, "promtool"), "check", "metrics")
	lint.Stdin = strings.NewReader(agent.Metrics())
	if result := m.Finish(lint); result.Code != 0 {
		t.Errorf("promtool says: %s%s", result.Stdout, result.Stderr)
	}

	p.await(`up{job="cudaguard"} == 1`)
	p.await(fmt.Sprintf(`cudaguard_job_usage_bytes{name="steady"} == %d`, 400*rig.MiB))
	p.await(fmt.Sprintf(`cudaguard:job_room:bytes{name="steady"} == %d`, 624*rig.MiB))
	p.await(`ALERTS{alertname="CudaguardJobOutOfMemory", alertstate="firing", name="leaky", cause="quota"}`)
	for _, query := range dashboardQueries(t) {
		p.await(query)
	}

	// The rules name only metrics that exist, and the manual lists all that do.
	name := regexp.MustCompile(`cudaguard_\w+`)
	metrics, manual := agent.Metrics(), read(t, filepath.Join(rig.Root(), "docs", "node.md"))
	for _, metric := range name.FindAllString(read(t, deployed("prometheus/alerts.yaml"))+manual, -1) {
		if !strings.Contains(metrics, "# TYPE "+metric+" ") {
			t.Errorf("there is no metric %s", metric)
		}
	}
	for _, metric := range regexp.MustCompile(`# TYPE (cudaguard_\w+)`).FindAllStringSubmatch(metrics, -1) {
		if !strings.Contains(manual, "`"+metric[1]+"`") {
			t.Errorf("docs/node.md does not list %s", metric[1])
		}
	}
}
