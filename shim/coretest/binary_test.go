package coretest

import (
	"debug/elf"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/cgo/build"
)

func TestLibraryExportsItsHooksAndNothingElse(t *testing.T) {
	file := must(elf.Open(library()))
	defer func() { _ = file.Close() }()
	var exported []string
	for _, symbol := range must(file.DynamicSymbols()) {
		ofOldGlibc := symbol.Name == "_init" || symbol.Name == "_fini" // its start files export these from every library
		if symbol.Section != elf.SHN_UNDEF && elf.ST_BIND(symbol.Info) != elf.STB_LOCAL && !ofOldGlibc {
			exported = append(exported, symbol.Name)
		}
	}
	slices.Sort(exported)
	if want := must(build.Exports()); !slices.Equal(exported, want) {
		t.Errorf("exports %v,\nwant %v", exported, want)
	}
	for _, name := range []string{"dlopen", "malloc", "sigaction"} {
		if slices.Contains(exported, name) {
			t.Errorf("%s is wrapped", name)
		}
	}
}

func TestLibraryNeedsOnlyPublicGlibc217(t *testing.T) {
	file := must(elf.Open(library()))
	defer func() { _ = file.Close() }()
	for _, needed := range must(file.ImportedLibraries()) {
		if !slices.Contains([]string{"libc.so.6", "libdl.so.2", "libpthread.so.0"}, needed) && !strings.HasPrefix(needed, "ld-linux") {
			t.Errorf("needs %s", needed)
		}
	}
	for _, symbol := range must(file.ImportedSymbols()) {
		var minor int
		if _, err := fmt.Sscanf(symbol.Version, "GLIBC_2.%d", &minor); err != nil || minor > 17 {
			t.Errorf("needs %s at version %q", symbol.Name, symbol.Version)
		}
		if inLibdl := strings.HasPrefix(symbol.Name, "dl") && symbol.Name != "dl_iterate_phdr"; inLibdl != (symbol.Library == "libdl.so.2") {
			t.Errorf("needs %s of %s, where an old loader would not find it", symbol.Name, symbol.Library)
		}
	}
	for _, symbol := range must(file.Symbols()) {
		if strings.HasPrefix(symbol.Name, "runtime.") && elf.ST_TYPE(symbol.Info) == elf.STT_FUNC || strings.Contains(symbol.Name, "_cgo_") {
			t.Fatalf("holds %s, of the Go runtime", symbol.Name)
		}
	}
}

func TestAProcessThatNeverUsesCUDAIsUntouched(t *testing.T) {
	m := newMachine(t)
	m.Setenv("CUDAGUARD_QUOTA", "not even read")
	const script = `grep -E '^(Threads|SigBlk|SigIgn|SigCgt|Umask)' /proc/self/status; ls /proc/self/fd; exit 3`
	if plain, under := m.Run("sh", "-c", script), m.Finish(preloaded(m, nil, "sh", "-c", script)); plain != under {
		t.Errorf("with the library %+v, without it %+v", under, plain)
	}
	if left := must(os.ReadDir(m.Segments)); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}
