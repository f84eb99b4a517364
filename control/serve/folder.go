package serve

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cudaguard/cudaguard/cgo"
)

const (
	lockName = "serve.lock"
	// podPrefix begins the name of a folder within the folder, which one pod mounts and no other sees.
	podPrefix = "pod-"
)

// folder is the folder of segments. Every user may write to it, so nothing in it is trusted.
type folder struct {
	dir     string
	log     *slog.Logger
	lock    *os.File // also holds the last good policy
	inotify *os.File // nil if the kernel has none to spare
	changed chan struct{}

	listings map[string]*listing // by folder: this one, and each within it
	tidied   time.Time
}

// listing is what a folder held when it was last read.
type listing struct {
	changed  time.Time // the folder's time of change, once no later change can have the same
	segments []string
	within   []string // pods' folders and guests'
}

func openFolder(dir string, log *slog.Logger) (*folder, error) {
	f := &folder{log: log, changed: make(chan struct{}, 1)}
	var err error
	if f.dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if err := f.take(); err != nil {
		return nil, err
	}
	// Claims name the folder, and must match however the next serve is told of it.
	if real, err := filepath.EvalSymlinks(f.dir); err == nil {
		f.dir = real
	}
	if fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err != nil {
		log.Warn("cannot watch the folder, so new jobs are found by looking", "every", tick, "reason", err)
	} else {
		f.inotify = os.NewFile(uintptr(fd), "inotify")
		go f.listen()
	}
	return f, nil
}

// take creates the folder if need be, and makes this process its only controller.
func (f *folder) take() error {
	if err := f.prepare(); err != nil {
		return fmt.Errorf("cannot keep segments in %s: %w; choose another folder with --dir", f.dir, innermost(err))
	}
	path := filepath.Join(f.dir, lockName)
	if info, err := os.Lstat(path); err == nil && (!info.Mode().IsRegular() || !trusted(info)) {
		_ = os.RemoveAll(path) // a user must not keep the controller out by taking the name
	}
	lock, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o600)
	if err != nil {
		return fmt.Errorf("cannot lock %s: %w; choose another folder with --dir", path, innermost(err))
	}
	if info, err := lock.Stat(); err != nil || !trusted(info) || unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		_ = lock.Close()
		return fmt.Errorf("another `cudaguard serve` has %s; stop it, or choose another folder with --dir", f.dir)
	}
	if f.lock != nil {
		_ = f.lock.Close()
	}
	f.lock, f.listings = lock, map[string]*listing{}
	return nil
}

func (f *folder) prepare() error {
	if err := os.MkdirAll(filepath.Dir(f.dir), 0o755); err != nil {
		return err
	}
	err := os.Mkdir(f.dir, 0o700)
	if err == nil && os.Geteuid() == 0 {
		err = os.Chmod(f.dir, 0o777|os.ModeSticky)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := os.Stat(f.dir)
	switch {
	case err != nil:
		return err
	case !info.IsDir():
		return errors.New("it is not a folder")
	case onNetwork(f.dir):
		return errors.New("it is on a network file system, where the library keeps no segment")
	case !trusted(info):
		f.log.Warn("the folder's owner can remove any job's files; give it to the user that runs serve", "dir", f.dir)
	case info.Mode()&0o022 != 0 && info.Mode()&os.ModeSticky == 0:
		f.log.Info("making the folder sticky, so that no user can remove another's files", "dir", f.dir)
		return os.Chmod(f.dir, info.Mode()|os.ModeSticky)
	}
	return nil
}

// onNetwork knows the same file systems as the library's folder.c.
func onNetwork(dir string) bool {
	const gpfs, lustre, beegfs = 0x47504653, 0x0bd00bd0, 0x19830326
	var status unix.Statfs_t
	if unix.Statfs(dir, &status) != nil {
		return false
	}
	switch uint32(status.Type) {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, unix.AFS_SUPER_MAGIC, gpfs, lustre, beegfs:
		return true
	}
	return false
}

func writable(dir string) error { return unix.Access(dir, unix.W_OK|unix.X_OK) }

func owner(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

func trusted(info fs.FileInfo) bool { return owner(info) == 0 || owner(info) == os.Geteuid() }

// listen makes the next scan come at once, so that a new job has its limits before it has a context.
func (f *folder) listen() {
	events := make([]byte, 64<<10)
	for {
		if _, err := f.inotify.Read(events); err != nil {
			return
		}
		nudge(f.changed)
		time.Sleep(time.Millisecond) // a job that makes files without end must not take a whole core
	}
}

func (f *folder) close() {
	_ = f.lock.Close()
	if f.inotify != nil {
		_ = f.inotify.Close()
	}
}

// segments returns the paths of all the segments, each folder's oldest first.
func (f *folder) segments() ([]string, error) {
	held, _ := f.lock.Stat()
	if named, err := os.Lstat(filepath.Join(f.dir, lockName)); err != nil || !os.SameFile(held, named) {
		if err := f.take(); err != nil { // somebody has emptied or removed the folder
			return nil, err
		}
	}
	top, err := f.list(f.dir)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", f.dir, innermost(err))
	}
	listings := map[string]*listing{f.dir: top}
	paths := slices.Clone(top.segments)
	for dirs := slices.Clone(top.within); len(dirs) > 0; dirs = dirs[1:] {
		if inner, err := f.list(dirs[0]); err == nil {
			listings[dirs[0]] = inner
			paths, dirs = append(paths, inner.segments...), append(dirs, inner.within...)
		}
	}
	f.listings = listings
	return paths, nil
}

func (f *folder) list(dir string) (*listing, error) {
	info, err := os.Stat(dir)
	if err != nil {
		return nil, err
	}
	if known := f.listings[dir]; known != nil && known.changed.Equal(info.ModTime()) {
		return known, nil
	}
	f.watch(dir)
	found := new(listing)
	// A file system's clock is coarse, so two changes can have one time.
	if time.Since(info.ModTime()) > 2*time.Second {
		found.changed = info.ModTime()
	}
	if found.segments, err = cgo.Segments(dir); err == nil && !isGuest(dir) {
		found.within = foldersIn(dir, dir == f.dir && trusted(info))
	}
	return found, err
}

func (f *folder) watch(dir string) {
	if f.inotify == nil {
		return
	}
	if raw, err := f.inotify.SyscallConn(); err == nil {
		// Without a watch, the next tick finds what is new.
		_ = raw.Control(func(fd uintptr) { _, _ = unix.InotifyAddWatch(int(fd), dir, unix.IN_CREATE|unix.IN_MOVED_TO) })
	}
}

// foldersIn takes no user's folder for a pod's. Files are removed from those, and a user could turn theirs
// into a link to anywhere.
func foldersIn(dir string, withPods bool) (folders []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		wanted := isGuest(entry.Name())
		if withPods && strings.HasPrefix(entry.Name(), podPrefix) {
			info, err := entry.Info()
			wanted = err == nil && info.IsDir() && trusted(info)
		}
		if wanted {
			folders = append(folders, filepath.Join(dir, entry.Name()))
		}
	}
	return folders
}

// holds says whether a path is this folder, or a pod's within it.
func (f *folder) holds(dir string) bool {
	return dir == f.dir || filepath.Dir(dir) == f.dir && strings.HasPrefix(filepath.Base(dir), podPrefix)
}
