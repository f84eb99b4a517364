package launch

import (
	"debug/elf"
	"io"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// head is as much of a program as the kernel reads to see what it is.
func head(program string) string {
	file, err := os.OpenFile(program, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close() //nolint:errcheck // only read
	text, _ := io.ReadAll(io.LimitReader(file, 256))
	return string(text)
}

// interpreter returns the program on a script's first line, or an executable's loader.
func interpreter(program string) string {
	if line, isScript := strings.CutPrefix(head(program), "#!"); isScript {
		line = strings.TrimLeft(line, " \t") + "\n"
		return line[:strings.IndexAny(line, " \t\n")]
	}
	file, err := elf.Open(program)
	if err != nil {
		return ""
	}
	defer file.Close() //nolint:errcheck // only read
	return loader(file)
}

func loader(file *elf.File) string {
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			name, _ := io.ReadAll(io.LimitReader(segment.Open(), unix.PathMax))
			return strings.TrimRight(string(name), "\x00")
		}
	}
	return ""
}

// cannotPreload returns a warning for a program into which the loader will not put the library, or "".
func cannotPreload(program string) string {
	const lost = ": its own use of the card is neither recorded nor limited"
	for range 4 { // as deep as the kernel follows scripts
		if strings.HasPrefix(head(program), "#!") {
			program = interpreter(program)
		}
	}
	info, err := os.Stat(program)
	if err != nil {
		return ""
	}
	if info.Mode()&(os.ModeSetuid|os.ModeSetgid) != 0 {
		return program + " is setuid or setgid, and the loader ignores LD_PRELOAD when that changes the user; then neither it nor its children are recorded or limited"
	}
	if size, _ := unix.Getxattr(program, "security.capability", nil); size > 0 && os.Geteuid() != 0 {
		return program + " has file capabilities, so the loader ignores LD_PRELOAD" + lost
	}
	file, err := elf.Open(program)
	if err != nil {
		return ""
	}
	defer file.Close() //nolint:errcheck // only read
	ours := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH]
	soname, _ := file.DynString(elf.DT_SONAME) // the loader itself has one, and no loader
	switch {
	case file.Machine != ours:
		return program + " is built for another kind of processor, so the library cannot be preloaded" + lost
	case loader(file) == "" && len(soname) == 0:
		return program + " is statically linked, so the library cannot be preloaded" + lost
	}
	return ""
}
