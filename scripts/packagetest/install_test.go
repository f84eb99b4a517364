//go:build dist

package packagetest

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/testdata/rig"
)

const module = "github.com/cudaguard/cudaguard"

// run runs a tool of this machine, with more variables, and returns what it printed.
func run(t *testing.T, variables []string, name string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = os.TempDir(), append(os.Environ(), variables...), &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s%s", name, args, err, output, &stderr)
	}
	return strings.TrimSpace(string(output))
}

func built(t *testing.T, pattern string) string {
	t.Helper()
	files, _ := filepath.Glob(filepath.Join(rig.Root(), "dist", "cudaguard"+pattern))
	if len(files) != 1 {
		t.Fatalf("dist has %q for %s; run `make dist`", files, pattern)
	}
	return files[0]
}

func unpackTarball(t *testing.T) (prefix string) {
	prefix = t.TempDir()
	run(t, nil, "tar", "-xzf", built(t, "*-linux-"+runtime.GOARCH+".tar.gz"), "-C", prefix, "--strip-components=1")
	return prefix
}

func TestTarball(t *testing.T) {
	t.Parallel()
	checkPackage(t, unpackTarball(t), "site-functions")
}

// The package managers work in a folder of the test's, whose database does not know this machine's libc.

func TestDeb(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	dpkg := func(args ...string) {
		t.Helper()
		run(t, []string{"PATH=" + os.Getenv("PATH") + ":/usr/sbin:/sbin"}, "dpkg", append([]string{"--root", root, "--log", os.DevNull,
			"--force-not-root,depends,architecture", "--path-include", "/usr/share/*"}, args...)...)
	}
	dpkg("--install", built(t, "*_"+runtime.GOARCH+".deb"))
	checkPackage(t, filepath.Join(root, "usr"), "vendor-completions")
	dpkg("--remove", "cudaguard")
	checkRemoved(t, root)
}

func TestRPM(t *testing.T) {
	t.Parallel()
	root, database := t.TempDir(), t.TempDir()
	machine := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
	run(t, nil, "rpm", "--dbpath", database, "--install", "--nodeps", "--ignorearch", "--badreloc", "--relocate", "/usr="+root+"/usr",
		built(t, "*."+machine+".rpm"))
	checkPackage(t, filepath.Join(root, "usr"), "site-functions")
	run(t, nil, "rpm", "--dbpath", database, "--erase", "--nodeps", "cudaguard")
	checkRemoved(t, root)
}

func checkRemoved(t *testing.T, root string) {
	t.Helper()
	if left := run(t, nil, "find", root, "-path", root+"/usr/*cudaguard*"); left != "" {
		t.Errorf("removing the package left\n%s", left)
	}
}

// TestGoInstall installs the last commit as Go would a release, but from a repository on this machine.
func TestGoInstall(t *testing.T) {
	t.Parallel()
	const version = "v0.99.0"
	repository, bin := t.TempDir(), t.TempDir()
	run(t, nil, "git", "init", "--quiet", "--bare", repository)
	run(t, nil, "git", "-C", repository, "fetch", "--quiet", "--no-tags", "--update-shallow", rig.Root(), "HEAD:refs/tags/"+version)
	settings := strings.Split(run(t, nil, "go", "env", "GOMODCACHE", "GOPROXY"), "\n")
	run(t, []string{
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		// The made-up release stays out of the user's cache of modules, which serves the others.
		"GOPRIVATE=" + module, "GOMODCACHE=" + t.TempDir(), "GOPROXY=file://" + settings[0] + "/cache/download," + settings[1],
		"GOSUMDB=off", "GOBIN=" + bin, "CC=" + systemCompiler,
	}, "go", "install", "-trimpath", "-modcacherw", module+"/cmd/cudaguard@"+version)

	program := filepath.Join(bin, "cudaguard")
	m := newMachine(t)
	m.Setenv("CC", systemCompiler)
	if said := m.Output(program, "--version"); !strings.HasPrefix(said, "cudaguard "+version+"\n") || !strings.Contains(said, "compiled on first use") {
		t.Errorf("--version says\n%s", said)
	}
	checkDiagnosis(t, m, program)
	if checks := doctor(t, m, program); checks["preload"] != "ok" || checks["interception"] != "skip" {
		t.Errorf("with no probe, doctor says %v", checks)
	}
	m.Unsetenv("LD_LIBRARY_PATH")
	m.Setenv("LD_BIND_NOW", "1")
	m.Output(program, "list")
}
