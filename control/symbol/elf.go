package symbol

import (
	"bufio"
	"bytes"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ianlancetaylor/demangle"
)

// module is an executable or a shared library. It stays open, so it can be read after it is deleted.
type module struct {
	objects   []*object // its separate debug file, if it has one, and then itself
	installed bool
	names     map[uint64]string
	lines     map[uint64][]call // innermost first

	debug       *debugInfo
	debugSought bool
}

// object is an open ELF file.
type object struct {
	*elf.File
	file *os.File
}

// openObject returns nil for a file that is not the build that ran: no name is better than a wrong one.
func openObject(v *view, path, buildID string) (found *object) {
	file := v.open(path)
	if file == nil {
		return nil
	}
	survive(func() {
		parsed, err := elf.NewFile(file)
		if err != nil || parsed.Class != elf.ELFCLASS64 || parsed.Data != elf.ELFDATA2LSB {
			return
		}
		if o := (&object{parsed, file}); buildID == "" || o.buildID() == buildID {
			found = o
		}
	})
	if found == nil {
		_ = file.Close()
	}
	return found
}

func openModule(v *view, path, buildID string, debugDirs []string) *module {
	m := &module{installed: v.installed(path), names: map[uint64]string{}, lines: map[uint64][]call{}}
	own := openObject(v, path, buildID)
	if own == nil || own.Section(".debug_info") == nil {
		if separate := findDebugFile(v, own, path, buildID, debugDirs); separate != nil {
			m.objects = append(m.objects, separate)
		}
	}
	if own != nil {
		m.objects = append(m.objects, own)
	}
	if len(m.objects) == 0 {
		return nil
	}
	return m
}

// findDebugFile looks where gdb does: by build id, and then by the name in .gnu_debuglink.
func findDebugFile(v *view, own *object, path, buildID string, dirs []string) *object {
	if _, err := hex.DecodeString(buildID); err == nil && len(buildID) > 2 {
		for _, dir := range dirs {
			if o := openObject(v, filepath.Join(dir, ".build-id", buildID[:2], buildID[2:]+".debug"), buildID); o != nil {
				return o
			}
		}
	}
	if own == nil {
		return nil
	}
	link := own.start(".gnu_debuglink")
	name, _, _ := strings.Cut(string(link), "\x00")
	if name == "" || len(link) < len(name)+4 {
		return nil
	}
	home := filepath.Dir(path)
	places := []string{home, filepath.Join(home, ".debug")}
	for _, dir := range dirs {
		places = append(places, filepath.Join(dir, home))
	}
	for _, place := range places {
		o := openObject(v, filepath.Join(place, filepath.Base(name)), buildID)
		if o == nil {
			continue
		}
		if buildID != "" || o.checksum() == binary.LittleEndian.Uint32(link[len(link)-4:]) {
			return o
		}
		_ = o.file.Close()
	}
	return nil
}

func (m *module) close() {
	if m == nil {
		return
	}
	m.debug.close()
	for _, o := range m.objects {
		_ = o.file.Close()
	}
}

// start returns the beginning of a section that is expected to be small.
func (o *object) start(name string) []byte {
	section := o.Section(name)
	if section == nil || section.Type == elf.SHT_NOBITS {
		return nil
	}
	data, _ := io.ReadAll(io.LimitReader(section.Open(), 4096))
	return data
}

func (o *object) buildID() string {
	const header = 16 // three words, and "GNU\0"
	note := o.start(".note.gnu.build-id")
	if len(note) < header {
		return ""
	}
	return hex.EncodeToString(note[header:min(len(note), header+int(binary.LittleEndian.Uint32(note[4:])))])
}

func (o *object) checksum() uint32 {
	sum := crc32.NewIEEE()
	_, _ = io.Copy(sum, io.NewSectionReader(o.file, 0, 1<<62)) // a short read gives a sum that does not match
	return sum.Sum32()
}

// findNames fills in the names of the functions at sorted addresses.
func (m *module) findNames(addresses []uint64) {
	addresses = slices.DeleteFunc(addresses, func(address uint64) bool {
		_, known := m.names[address]
		return known
	})
	if len(addresses) == 0 {
		return
	}
	for _, address := range addresses {
		m.names[address] = ""
	}
	for _, kind := range []elf.SectionType{elf.SHT_SYMTAB, elf.SHT_DYNSYM} {
		for _, o := range m.objects {
			if table := o.SectionByType(kind); table != nil {
				o.readSymbols(table, addresses, m.names)
				return
			}
		}
	}
}

// readSymbols streams through a symbol table, which may be tens of megabytes. Only a symbol that covers
// an address names it: in a stripped library, the nearest one before is some other function.
func (o *object) readSymbols(table *elf.Section, addresses []uint64, names map[uint64]string) {
	type choice struct {
		name   uint32
		global bool
	}
	chosen := make([]choice, len(addresses))
	rows := bufio.NewReaderSize(table.Open(), 1<<16)
	for row := make([]byte, elf.Sym64Size); ; {
		if _, err := io.ReadFull(rows, row); err != nil {
			break
		}
		if elf.ST_TYPE(row[4]) != elf.STT_FUNC {
			continue
		}
		start, size := binary.LittleEndian.Uint64(row[8:]), binary.LittleEndian.Uint64(row[16:])
		next := choice{binary.LittleEndian.Uint32(row), elf.ST_BIND(row[4]) == elf.STB_GLOBAL}
		for i, _ := slices.BinarySearch(addresses, start); i < len(addresses) && addresses[i]-start < size; i++ {
			if chosen[i].name == 0 || (next.global && !chosen[i].global) {
				chosen[i] = next
			}
		}
	}
	text := make([]byte, 1<<13)
	for i, choice := range chosen {
		if choice.name != 0 {
			n, _ := o.Sections[table.Link].ReadAt(text, int64(choice.name))
			name, _, _ := bytes.Cut(text[:n], []byte{0})
			names[addresses[i]] = readable(string(name))
		}
	}
}

// readable demangles a name, and leaves out parameters, symbol versions and the compiler's suffixes.
func readable(symbol string) string {
	const tooLong = 160
	symbol, _, _ = strings.Cut(symbol, "@")
	name := demangle.Filter(symbol, demangle.NoParams, demangle.NoClones, demangle.MaxLength(12))
	if len(name) > tooLong {
		name = demangle.Filter(symbol, demangle.NoParams, demangle.NoClones, demangle.NoTemplateParams, demangle.NoEnclosingParams, demangle.MaxLength(9))
	}
	if name == symbol {
		for _, suffix := range []string{".constprop.", ".isra.", ".part.", ".cold", ".lto_priv.", ".llvm."} {
			name, _, _ = strings.Cut(name, suffix)
		}
	}
	return strings.ToValidUTF8(name, "\uFFFD")
}
