package cgo

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// WriteLibrary puts a copy of the library at a path, or in it if it is a folder. A file that is there is
// replaced and never rewritten, because a running job may have it mapped.
func WriteLibrary(path string) error {
	library, err := LibraryBytes()
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	switch {
	case err == nil && info.IsDir():
		path = filepath.Join(path, "libcudaguard.so")
	case err == nil && !info.Mode().IsRegular():
		return os.WriteFile(path, library, 0) // a pipe or a device
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".libcudaguard-")
	if err == nil {
		_, err = file.Write(library)
		if err = errors.Join(err, file.Chmod(0o755), file.Close()); err == nil {
			err = os.Rename(file.Name(), path)
		}
		_ = os.Remove(file.Name())
	}
	if pathErr := (*fs.PathError)(nil); errors.As(err, &pathErr) {
		err = pathErr.Err // without the temporary name
	}
	if err != nil {
		return fmt.Errorf("cannot write %q: %w", path, err)
	}
	return nil
}
