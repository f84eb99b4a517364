package build

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// moved lists the functions in use that glibc 2.34 moved into libc and versioned anew, by their old homes.
// Asking for the old version is not enough: before 2.30 the loader also insists that a function is in the
// library in which the linker found it.
var moved = []struct {
	library   string
	functions []string
}{
	{"libdl.so.2", []string{"dlerror", "dlopen", "dlvsym"}},
	{"libpthread.so.0", []string{"pthread_attr_getstack", "pthread_getattr_np", "pthread_once"}},
}

// oldHomes makes empty likenesses of those libraries as they were, beside the sources in dir, and returns
// the flags that link against them. A library built on a new system then loads in old images too.
func oldHomes(dir string) ([]string, error) {
	quoted, err := preprocess(dir, "#include \"glibc.h\"\nCG_GLIBC_BASE\n")
	if err != nil {
		return nil, err
	}
	version, err := strconv.Unquote(strings.TrimSpace(quoted))
	if err != nil {
		return nil, fmt.Errorf("glibc.h gives the version %q: %w", quoted, err)
	}
	script := filepath.Join(dir, "old.map")
	if err := os.WriteFile(script, []byte(version+" { global: *; };\n"), 0o644); err != nil {
		return nil, err
	}
	var paths []string
	for _, home := range moved {
		path := filepath.Join(dir, home.library)
		link := compiler("-x", "c", "-", "-shared", "-fPIC", "-nostdlib", "-Wl,-soname,"+home.library,
			"-Wl,--version-script="+script, "-o", path)
		link.Stdin = strings.NewReader("void " + strings.Join(home.functions, "(void) {}\nvoid ") + "(void) {}\n")
		if _, err := run(link); err != nil {
			return nil, err
		}
		paths = append(paths, path)
	}
	return slices.Concat([]string{"-Wl,--push-state,--no-as-needed"}, paths, []string{"-Wl,--pop-state"}), nil
}
