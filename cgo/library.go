package cgo

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cudaguard/cudaguard/cgo/build"
	"github.com/cudaguard/cudaguard/shim"
)

// Library returns the path of libcudaguard.so, for LD_PRELOAD. The file is named by its content and
// never rewritten, so an upgrade does not change it under a running job. A binary that embeds no built
// library compiles one on first use.
func Library() (string, error) {
	content := shim.Prebuilt()
	var name string
	if content == nil {
		name = "libcudaguard-" + shim.PrebuiltName(runtime.GOARCH)
	} else {
		digest := sha256.Sum256(content)
		name = fmt.Sprintf("libcudaguard-%x.so", digest[:8])
	}
	var reasons []string
	for _, dir := range cacheFolders() {
		if err := prepareCache(dir); err != nil {
			reasons = append(reasons, err.Error())
			continue
		}
		path := filepath.Join(dir, name)
		err := install(path, content)
		if err == nil || errors.Is(err, errCompile) {
			return path, err
		}
		reasons = append(reasons, err.Error())
	}
	return "", fmt.Errorf("no folder can hold the library (%s); set XDG_CACHE_HOME to one that is writable and allows programs",
		strings.Join(reasons, "; "))
}

// LibraryForChildren is Library for a process that outlives those it starts. Where no folder will do, as
// in a container with a read-only root, it keeps the library in its own memory and names that.
func LibraryForChildren() (string, error) {
	path, err := Library()
	if err == nil || shim.Prebuilt() == nil {
		return path, err
	}
	// With the slash, /proc/PID/maps shows the library under its usual name.
	fd, failed := unix.MemfdCreate("/libcudaguard.so", unix.MFD_CLOEXEC)
	if failed != nil {
		return "", err
	}
	self, failed := os.Readlink("/proc/self")
	if written, _ := unix.Write(fd, shim.Prebuilt()); failed != nil || written != len(shim.Prebuilt()) {
		_ = unix.Close(fd)
		return "", err
	}
	return fmt.Sprintf("/proc/%s/fd/%d", self, fd), nil
}

// LibraryBytes returns the content of libcudaguard.so.
func LibraryBytes() ([]byte, error) {
	if content := shim.Prebuilt(); content != nil {
		return content, nil
	}
	path, err := Library()
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

var errCompile = errors.New("this binary has no built library, and compiling one failed; install a C compiler (or set CC), or use a binary built by make")

func cacheFolders() []string {
	private := fmt.Sprintf("cudaguard-library-%d", os.Geteuid())
	folders := []string{filepath.Join(os.TempDir(), private), filepath.Join("/dev/shm", private)}
	if home, err := os.UserCacheDir(); err == nil {
		return append([]string{filepath.Join(home, "cudaguard")}, folders...)
	}
	return folders
}

// prepareCache makes the folder, and checks that a job could load code from it, and safely.
func prepareCache(dir string) error {
	if !filepath.IsAbs(dir) || strings.ContainsAny(dir, " :$") {
		return fmt.Errorf("LD_PRELOAD cannot name %q", dir)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	var link, folder syscall.Stat_t
	var system syscall.Statfs_t
	if err := errors.Join(syscall.Lstat(dir, &link), syscall.Stat(dir, &folder), syscall.Statfs(dir, &system)); err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	if user := uint32(os.Geteuid()); link.Uid != user || folder.Uid != user || folder.Mode&0o022 != 0 {
		return fmt.Errorf("another user can write to %s", dir)
	}
	if system.Flags&syscall.MS_NOEXEC != 0 {
		return fmt.Errorf("%s is mounted noexec", dir)
	}
	return nil
}

// install puts content at path, or if that is nil a library compiled now, unless it is there already.
func install(path string, content []byte) error {
	if present, err := os.ReadFile(path); err == nil && len(present) > 0 && (content == nil || bytes.Equal(present, content)) {
		return nil
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".unfinished-")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = file.Write(content)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if content == nil {
		if err := build.FromSources(file.Name()); err != nil {
			return fmt.Errorf("%w: %w", errCompile, err)
		}
	}
	if err := os.Chmod(file.Name(), 0o755); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
