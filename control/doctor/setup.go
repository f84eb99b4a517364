package doctor

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cudaguard/cudaguard/cgo"
	"github.com/cudaguard/cudaguard/control/launch"
	"github.com/cudaguard/cudaguard/control/text"
	"github.com/cudaguard/cudaguard/store"
)

// A busy process's segment takes about this much, most of it for the ring.
const busySegmentBytes = 72 << 20

func (e *examination) checkLibrary() {
	path, err := cgo.Library()
	if err != nil {
		finding, fix, _ := strings.Cut(err.Error(), "; install ")
		if fix != "" {
			e.fail("library", finding, "install "+fix)
		} else {
			e.fail("library", finding, "set XDG_CACHE_HOME to a folder of your own from which programs may run")
		}
		e.skip("preload", "there is no library", "")
		return
	}
	e.ok("library", "%s", path)

	// The loader only warns of a library that it cannot preload, so both what it lists and what it says count.
	preload := "LD_PRELOAD=" + path
	listed := run([]string{preload, "LD_TRACE_LOADED_OBJECTS=1"}, e.Self)
	started := run([]string{preload}, e.Self, "--version")
	if !strings.Contains(listed.stdout, path) || started.err != nil || started.stderr != "" {
		e.fail("preload", "a program does not start cleanly with the library: "+started.complaint(),
			"delete "+path+" to have it written anew, and check that SELinux or AppArmor lets programs map files in that folder")
		return
	}
	e.library = path

	systemWide, _ := os.ReadFile("/etc/ld.so.preload")
	if others := otherLibraries(os.Getenv("LD_PRELOAD") + " " + string(systemWide)); len(others) > 0 {
		e.ok("preload", "the loader takes the library; also preloaded here: %s", strings.Join(others, ", "))
		return
	}
	e.ok("preload", "the loader takes the library")
}

func (e *examination) checkStore() {
	const name, fix = "store", "name another folder with --store or CUDAGUARD_STORE"
	if e.Store == "" {
		e.warn(name, "there is no home folder, so runs will go to a temporary one", fix)
		return
	}
	// A store is made with its first run, so what counts is the nearest folder that exists.
	existing := e.Store
	for existing != filepath.Dir(existing) {
		if _, err := os.Stat(existing); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		existing = filepath.Dir(existing)
	}
	if err := tryLockedFile(existing); err != nil {
		e.fail(name, fmt.Sprintf("cannot keep runs in %s: %v", e.Store, err), fix)
		return
	}
	runs, _ := store.List(e.Store)
	damaged := slices.DeleteFunc(slices.Clone(runs), func(run store.Listed) bool { return run.Err == nil })
	room, _ := roomIn(existing)
	finding := fmt.Sprintf("%s, %s, %s free", e.Store, text.Plural(len(runs), "run"), text.Size(room))
	switch {
	case room < store.DefaultRunSize:
		e.warn(name, finding+"; a long run takes up to "+text.Size(store.DefaultRunSize), "run `cudaguard prune`, or "+fix)
	case len(damaged) > 0:
		e.warn(name, finding+"; "+text.Plural(len(damaged), "file")+" cannot be read", "see `cudaguard list` for which, and why")
	default:
		e.ok(name, "%s", finding)
	}
}

// tryLockedFile does in a folder what a run's writer must be able to.
func tryLockedFile(dir string) error {
	file, err := os.CreateTemp(dir, ".cudaguard-doctor-")
	if pathErr := (*fs.PathError)(nil); errors.As(err, &pathErr) {
		return pathErr.Err
	}
	if err != nil {
		return err
	}
	if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		err = fmt.Errorf("its file system does not lock files: %w", err)
	}
	return errors.Join(err, file.Close(), os.Remove(file.Name()))
}

func roomIn(dir string) (bytes uint64, inMemory bool) {
	var volume unix.Statfs_t
	if unix.Statfs(dir, &volume) != nil || volume.Blocks == 0 {
		return store.Unknown, volume.Type == unix.RAMFS_MAGIC || volume.Type == unix.TMPFS_MAGIC
	}
	return volume.Bavail * uint64(volume.Bsize), volume.Type == unix.TMPFS_MAGIC
}

func (e *examination) checkSegments() {
	const name, fix = "segments", "set CUDAGUARD_DIR to a folder on tmpfs, or give the container more shared memory (--shm-size)"
	var passedOver error
	e.scratch, passedOver = launch.MakeSegmentFolder(os.Getenv("CUDAGUARD_DIR"), "cudaguard-doctor-"+rand.Text())
	if e.scratch == "" {
		e.fail(name, fmt.Sprintf("no folder can hold them (%v), so jobs will run without a record", passedOver), fix)
		return
	}
	room, inMemory := roomIn(e.scratch)
	finding := fmt.Sprintf("%s, %s free", filepath.Dir(e.scratch), text.Size(room))
	switch {
	case passedOver != nil:
		e.warn(name, fmt.Sprintf("%s; the first choice cannot be used: %v", finding, passedOver), fix)
	case room < 8*busySegmentBytes:
		e.warn(name, finding+"; each busy process takes about "+text.Size(busySegmentBytes), fix)
	case !inMemory:
		e.warn(name, finding+"; it is on a disk, where the job faults on each page again after every write-back", fix)
	default:
		e.ok(name, "%s, in memory", finding)
	}
}

func (e *examination) checkPolicy() {
	var settings []string
	for line := range strings.Lines(e.Policy.String()) {
		if setting := strings.TrimSpace(line); !strings.HasSuffix(setting, "=") {
			settings = append(settings, setting)
		}
	}
	if err := e.Policy.Check(e.cards); err != nil {
		e.fail("limits", err.Error(), "correct or unset the variable: a job under a limit that cannot be read is refused all memory")
	} else if len(settings) > 0 {
		e.ok("limits", "every job started from here gets %s", strings.Join(settings, ", "))
	}
}
