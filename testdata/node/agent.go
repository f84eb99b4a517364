package node

import (
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/testdata/rig"
)

// An Agent is a running `cudaguard serve`.
type Agent struct {
	*Daemon
	URL string // without a path
}

// Serve starts an agent on the machine's folder and store, on a free port of loopback.
func Serve(t testing.TB, m *rig.Machine, flags ...string) *Agent {
	t.Helper()
	return StartAgent(t, m.Command(rig.Binary(t), append([]string{"serve", "--dir", m.Segments, "--listen", "127.0.0.1:0"}, flags...)...))
}

// StartAgent starts a command that leads to `cudaguard serve`, and waits until that listens.
func StartAgent(t testing.TB, cmd *exec.Cmd) *Agent {
	t.Helper()
	daemon := Start(t, cmd)
	return &Agent{daemon, daemon.AwaitLog(`metrics=(http://\S+)/metrics`)[1]}
}

// Metrics returns the page of metrics.
func (a *Agent) Metrics() string {
	a.t.Helper()
	status, page := Get(a.URL + "/metrics")
	if status != 200 {
		a.t.Fatalf("/metrics gave %d: %s\n%s", status, page, a.Log())
	}
	return page
}

// Sum adds up the series of a metric that have all of the labels, each given as name="value".
func (a *Agent) Sum(metric string, labels ...string) (sum float64, series int) {
	a.t.Helper()
	for line := range strings.Lines(a.Metrics()) {
		lacks := func(label string) bool { return !strings.Contains(line, label) }
		if end := strings.IndexAny(line, "{ "); end < 0 || line[:end] != metric || slices.ContainsFunc(labels, lacks) {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
		Check(a.t, err)
		sum, series = sum+value, series+1
	}
	return sum, series
}

// AwaitSum waits until there are such series, and they add up to a figure.
func (a *Agent) AwaitSum(want float64, metric string, labels ...string) {
	a.t.Helper()
	Await(a.t, func() string {
		if sum, series := a.Sum(metric, labels...); sum != want || series == 0 {
			return fmt.Sprintf("%s%v is %v in %d series, not %v\n%s", metric, labels, sum, series, want, a.Log())
		}
		return ""
	})
}

// RunOf waits until the job with a name has been adopted, and returns its run's id.
func (a *Agent) RunOf(name string) string {
	a.t.Helper()
	return a.AwaitLog(`msg="(?:adopted a job|carrying on a run)" run=(\w+) name=` + name + ` `)[1]
}

// AwaitEnd waits until a run is finished, and has been given to its user.
func (a *Agent) AwaitEnd(run string) {
	a.t.Helper()
	a.AwaitLog(`msg="a job (ended|ran out of memory)" run=` + run)
}
