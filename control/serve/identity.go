package serve

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/cudaguard/cudaguard/control/policy"
	"github.com/cudaguard/cudaguard/control/proc"
)

// identity is who a job is, by the word of its first process.
type identity struct {
	policy.Job
	name, user string // for people

	process proc.Identity
	cgroup  string
}

// identify does nothing that can be slow, because the job's limits wait for it.
func (j *job) identify() {
	run := &j.description.Run
	j.who = identity{Job: policy.Job{UID: j.key.uid, Name: run.Job}, name: cmp.Or(run.Job, programOf(run.Command))}
	for _, path := range j.segments {
		segment := j.open(path)
		if segment == nil {
			continue
		}
		header, _ := segment.Header() // the Collector reports damage
		facts, _ := segment.Facts()
		_ = segment.Close()
		env := map[string]string{}
		for _, variable := range facts["env"] {
			name, value, _ := strings.Cut(variable, "=")
			env[name] = value
		}
		j.who.Namespace, j.who.Pod, j.who.Container = env["CUDAGUARD_NAMESPACE"], env["CUDAGUARD_POD"], env["CUDAGUARD_CONTAINER"]
		// Kubernetes names a pod's host after the pod.
		if host := facts.Get("host"); j.who.Pod == "" && host != j.host && env["KUBERNETES_SERVICE_PORT"] != "" {
			j.who.Pod = host
		}
		j.who.process = proc.Identity{Namespace: facts.Get("pid-namespace"), PID: header.PID}
		j.who.cgroup = facts.Get("cgroup")
		return
	}
}

// findContainer prefers the cgroup as it is seen from here: a container often sees its own as "/".
func (who *identity) findContainer() {
	if who.ContainerIDs != nil {
		return
	}
	cgroup := who.cgroup
	if pid := proc.Find(who.process); pid != 0 {
		seen, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
		cgroup = cmp.Or(string(seen), cgroup)
	}
	who.ContainerIDs = append([]string{}, regexp.MustCompile(`[0-9a-f]{64}`).FindAllString(cgroup, 32)...)
}

// findUser may ask a directory service.
func (who *identity) findUser() {
	if who.user != "" {
		return
	}
	who.user = strconv.Itoa(who.UID)
	if found, err := user.LookupId(who.user); err == nil {
		who.user = found.Username
	}
}

// programOf leaves out the arguments, which may hold secrets: every user can read the metrics.
func programOf(command []string) string {
	if len(command) == 0 {
		return ""
	}
	name := filepath.Base(command[0])
	for i, arg := range command[1:] {
		if strings.HasPrefix(name, "python") && (strings.HasSuffix(arg, ".py") || command[i] == "-m") {
			return name + " " + filepath.Base(arg)
		}
	}
	return name
}

// labels are the values of jobLabels after the run's id.
func (who *identity) labels() []string {
	labels := []string{who.name, who.user, who.Namespace, who.Pod}
	for i := range labels {
		labels[i] = clip(labels[i], 128)
	}
	return labels
}

func (who *identity) attributes() (pairs []any) {
	for i, value := range who.labels() {
		if value != "" {
			pairs = append(pairs, jobLabels[1+i], value)
		}
	}
	return pairs
}

// clip makes a job's text fit for a label or a log.
func clip(text string, bytes int) string {
	return strings.ToValidUTF8(text[:min(len(text), bytes)], "\ufffd")
}
