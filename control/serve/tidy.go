package serve

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cudaguard/cudaguard/cgo"
	"github.com/cudaguard/cudaguard/control/proc"
)

const (
	asideSuffix = ".bad"
	mostAside   = 16

	tidyEvery = time.Minute
	// A file that nothing uses is kept this long, since a process may be about to.
	idleFile = 10 * time.Minute
)

// setAside renames what cannot be read, so that no later serve or dump meets it again.
func (s *server) setAside(path string, reason error) {
	if isGuest(filepath.Dir(path)) {
		return // its exec reports it
	}
	s.counters.setAside.Inc()
	if err := os.Rename(path, path+asideSuffix); err != nil {
		s.Log.Warn("passed over a segment", "reason", reason)
		return
	}
	s.Log.Warn("set a segment aside", "reason", reason, "as", path+asideSuffix)
}

// tidy removes what jobs leave behind besides segments, which go once they are stored.
func (f *folder) tidy(inUse func(jobFile string) bool) {
	if time.Since(f.tidied) < tidyEvery {
		return
	}
	f.tidied = time.Now()
	var idlePods []string
	for dir := range f.listings {
		if isGuest(dir) {
			continue
		}
		if left := tidyFiles(dir, inUse); left == 0 && dir != f.dir && idle(dir) {
			idlePods = append(idlePods, dir)
		}
	}
	// Only the host's root sees every mount.
	if len(idlePods) > 0 && proc.OnHost() && os.Geteuid() == 0 {
		mounted := mountedNames()
		for _, dir := range idlePods {
			if !mounted[filepath.Base(dir)] {
				_ = os.Remove(dir)
			}
		}
	}
}

// tidyFiles returns how many entries the folder had.
func tidyFiles(dir string, inUse func(jobFile string) bool) int {
	entries, _ := os.ReadDir(dir)
	aside := 0
	for _, entry := range slices.Backward(entries) { // names begin with the time
		path := filepath.Join(dir, entry.Name())
		unwanted := false
		switch filepath.Ext(path) {
		case asideSuffix:
			aside++
			unwanted = aside > mostAside
		case ".new":
			unwanted = idle(path)
		case ".job":
			unwanted = idle(path) && !inUse(path) && !cgo.JobInUse(path)
		}
		if unwanted {
			_ = os.Remove(path) // the next turn tries again
		}
	}
	return len(entries)
}

// idle spares a file with a second name, which is how `exec` holds on to a named job's file.
func idle(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && time.Since(info.ModTime()) > idleFile && (info.IsDir() || links(info) == 1)
}

func links(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Nlink) }

// mountedNames returns the last part of the source of every mount on the machine. A pod that has not
// touched a card for days still needs its folder.
func mountedNames() map[string]bool {
	names, spaces := map[string]bool{}, map[string]bool{}
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		space, err := os.Readlink(process + "/ns/mnt")
		if err == nil && spaces[space] {
			continue
		}
		mounts, _ := os.ReadFile(process + "/mountinfo")
		spaces[space] = len(mounts) > 0
		for line := range strings.Lines(string(mounts)) {
			if fields := strings.Fields(line); len(fields) > 3 {
				names[filepath.Base(fields[3])] = true
			}
		}
	}
	return names
}
