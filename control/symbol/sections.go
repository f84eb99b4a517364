package symbol

import (
	"debug/dwarf"
	"debug/elf"
	"encoding/binary"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// debugInfo is a module's DWARF. Its sections are mapped, not read, since they can run to gigabytes.
type debugInfo struct {
	sections map[string][]byte
	mappings [][]byte
	whole    *dwarf.Data // nil if the module is so large that each unit is parsed alone
	units    []unit
}

// unit is a compilation unit: the code that it covers, and where it is described.
type unit struct {
	ranges [][2]uint64
	info   []byte       // its part of .debug_info, if it is parsed alone
	entry  dwarf.Offset // its first entry
}

// largestWhole bounds the .debug_info that is parsed as one, which holds every unit's abbreviations
// in memory. Tests lower it.
var largestWhole = 16 << 20

func openDebugInfo(o *object) *debugInfo {
	d := &debugInfo{sections: map[string][]byte{}}
	for _, name := range []string{"info", "abbrev", "line", "ranges", "str", "addr", "line_str", "str_offsets", "rnglists"} {
		if section := o.Section(".debug_" + name); section != nil && section.Type != elf.SHT_NOBITS {
			d.sections[name] = d.load(o, section)
		}
	}
	survive(d.index)
	return d
}

func (d *debugInfo) load(o *object, section *elf.Section) []byte {
	const largestInflated = 1 << 30
	if section.Flags&elf.SHF_COMPRESSED == 0 {
		return d.mapPart(o.file, section.Offset, section.Size)
	}
	if section.Size > largestInflated {
		return nil
	}
	scratch, err := os.CreateTemp("", "cudaguard-dwarf-")
	if err != nil {
		return nil
	}
	defer scratch.Close() //nolint:errcheck // the mapping keeps what was written
	_ = os.Remove(scratch.Name())
	if _, err := io.CopyN(scratch, section.Open(), int64(section.Size)); err != nil {
		return nil
	}
	return d.mapPart(scratch, 0, section.Size)
}

func (d *debugInfo) mapPart(file *os.File, offset, size uint64) []byte {
	slack := offset % uint64(os.Getpagesize())
	mapping, err := unix.Mmap(int(file.Fd()), int64(offset-slack), int(size+slack), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil
	}
	d.mappings = append(d.mappings, mapping)
	return mapping[slack:]
}

// release gives back the pages that were touched.
func (d *debugInfo) release() {
	for _, mapping := range d.mappings {
		_ = unix.Madvise(mapping, unix.MADV_DONTNEED)
	}
}

func (d *debugInfo) close() {
	if d == nil {
		return
	}
	for _, mapping := range d.mappings {
		_ = unix.Munmap(mapping)
	}
}

func (d *debugInfo) parse(info []byte) *dwarf.Data {
	s := d.sections
	data, err := dwarf.New(s["abbrev"], nil, nil, info, s["line"], nil, s["ranges"], s["str"])
	if err != nil {
		return nil
	}
	for _, name := range []string{"addr", "line_str", "str_offsets", "rnglists"} {
		_ = data.AddSection(".debug_"+name, s[name]) // it knows these names
	}
	return data
}

func (d *debugInfo) index() {
	info := d.sections["info"]
	if len(info) <= largestWhole {
		d.whole = d.parse(info)
		d.addUnits(d.whole, nil)
		return
	}
	for count := 1; len(info) >= 12; count++ {
		length := 4 + uint64(binary.LittleEndian.Uint32(info))
		if length == 4+0xffffffff { // the mark of 64-bit DWARF
			length = 12 + binary.LittleEndian.Uint64(info[4:])
		}
		if length <= 4 || length > uint64(len(info)) {
			return
		}
		d.addUnits(d.parse(info[:length]), info[:length])
		info = info[length:]
		if count%32 == 0 {
			d.release()
		}
	}
}

func (d *debugInfo) addUnits(data *dwarf.Data, alone []byte) {
	if data == nil {
		return
	}
	for reader := data.Reader(); ; reader.SkipChildren() {
		entry, err := reader.Next()
		if entry == nil || err != nil {
			return
		}
		if ranges, _ := data.Ranges(entry); len(ranges) > 0 {
			d.units = append(d.units, unit{ranges, alone, entry.Offset})
		}
		if alone != nil {
			return
		}
	}
}
