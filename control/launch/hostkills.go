package launch

import (
	"os"
	"path/filepath"
	"strings"
	"time"
)

// hostKills watches the kernel's count of the processes that it has killed for want of host memory.
// The kernel tells nobody whom it killed, short of its log, which needs root.
type hostKills struct {
	path     string
	ownGroup bool // the count is of the job's cgroup, and not of the whole machine
	count    string
	checked  time.Time
	rose     time.Time
}

func watchHostKills(procDir, cgroupDir string) *hostKills {
	groups, _ := os.ReadFile(filepath.Join(procDir, "self/cgroup"))
	var paths []string
	for line := range strings.Lines(string(groups)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		switch controllers, group, _ := strings.Cut(rest, ":"); controllers {
		case "":
			// The count is in the nearest group that has the memory controller.
			for group = filepath.Join("/", group); group != "/"; group = filepath.Dir(group) {
				paths = append(paths, filepath.Join(cgroupDir, group, "memory.events"))
			}
			paths = append(paths, filepath.Join(cgroupDir, "memory.events"))
		case "memory":
			// A container sees its own group at the top.
			paths = append(paths, filepath.Join(cgroupDir, "memory", group, "memory.oom_control"), filepath.Join(cgroupDir, "memory/memory.oom_control"))
		}
	}
	for _, path := range paths {
		if count := killCount(path); count != "" {
			return &hostKills{path: path, ownGroup: true, count: count}
		}
	}
	path := filepath.Join(procDir, "vmstat")
	return &hostKills{path: path, count: killCount(path)}
}

func killCount(path string) string {
	text, _ := os.ReadFile(path)
	_, rest, _ := strings.Cut("\n"+string(text), "\noom_kill ")
	count, _, _ := strings.Cut(rest, "\n")
	return count
}

// check reads the count, unless that was done within the interval.
func (k *hostKills) check(interval time.Duration) {
	if time.Since(k.checked) < interval {
		return
	}
	k.checked = time.Now()
	if count := killCount(k.path); count != "" && count != k.count {
		k.count, k.rose = count, k.checked
	}
}

// explain says whether a kill by the kernel accounts for how the job ended. A count of the whole machine
// is believed only if one of the job's processes was evidently killed; a loader's death shows only as a
// failure of the job.
func (k *hostKills) explain(killed, failed bool) bool {
	const teardown = time.Minute // that a launcher may take to stop the other ranks
	return !k.rose.IsZero() && time.Since(k.rose) < teardown && (killed || (failed && k.ownGroup))
}
