package cgo

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestACachedLibraryIsNeverRewrittenInPlace(t *testing.T) {
	path := filepath.Join(t.TempDir(), "library.so")
	stat := func(content string) os.FileInfo {
		t.Helper()
		if err := install(path, []byte(content)); err != nil {
			t.Fatal(err)
		}
		info, err := os.Stat(path)
		if err != nil {
			t.Fatal(err)
		}
		return info
	}
	first := stat("as a job loaded it")
	loaded, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = loaded.Close() }()
	if !os.SameFile(first, stat("as a job loaded it")) {
		t.Error("an intact library was replaced")
	}
	if os.SameFile(first, stat("what it should hold")) {
		t.Error("a damaged library was mended in place, under the job that has it loaded")
	}
}

func TestUnsafeCacheFoldersAreRefused(t *testing.T) {
	open := t.TempDir()
	if err := os.Chmod(open, 0o777); err != nil {
		t.Fatal(err)
	}
	for dir, want := range map[string]string{
		open:                                  "another user can write",
		filepath.Join(t.TempDir(), "my home"): "LD_PRELOAD cannot name",
	} {
		if err := prepareCache(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", dir, err, want)
		}
	}
}

func TestAMissingCompilerIsExplained(t *testing.T) {
	t.Setenv("CC", "no-such-compiler")
	err := install(filepath.Join(t.TempDir(), "library.so"), nil)
	if err == nil || !strings.Contains(err.Error(), "install a C compiler") || strings.Contains(strings.TrimSpace(err.Error()), "\n") {
		t.Errorf("got %q, want one line that names the fix", err)
	}
}
