package symbol

import (
	"debug/dwarf"
	"path/filepath"
	"slices"
	"strings"
)

// call is a place in the source. An address has several where functions were inlined.
type call struct {
	function, file string
	line           int
}

// findLines fills in the calls at sorted addresses.
func (m *module) findLines(addresses []uint64) {
	addresses = slices.DeleteFunc(addresses, func(address uint64) bool {
		_, known := m.lines[address]
		return known
	})
	for _, address := range addresses {
		m.lines[address] = nil
	}
	if !m.debugSought && m.objects[0].Section(".debug_info") != nil {
		m.debugSought = true
		m.debug = openDebugInfo(m.objects[0])
	}
	if m.debug == nil || len(addresses) == 0 {
		return
	}
	for _, unit := range m.debug.units {
		inside := within(addresses, unit.ranges)
		if len(inside) == 0 {
			continue
		}
		data := m.debug.whole
		if data == nil {
			data = m.debug.parse(unit.info)
		}
		survive(func() { readUnit(data, unit.entry, inside, m.lines) })
		m.debug.release()
	}
}

// within returns those of the sorted addresses that lie in ranges, in order.
func within(addresses []uint64, ranges [][2]uint64) []uint64 {
	var inside []uint64
	for _, r := range ranges {
		from, _ := slices.BinarySearch(addresses, r[0])
		to, _ := slices.BinarySearch(addresses, r[1])
		// The linker moves the code that it discards to address 0.
		if r[0] != 0 && from < to {
			inside = append(inside, addresses[from:to]...)
		}
	}
	slices.Sort(inside)
	return slices.Compact(inside)
}

func readUnit(data *dwarf.Data, offset dwarf.Offset, addresses []uint64, found map[uint64][]call) {
	reader := data.Reader()
	reader.Seek(offset)
	root, err := reader.Next()
	if err != nil {
		return
	}
	table, err := data.LineReader(root)
	if table == nil || err != nil {
		return
	}
	dir, _ := root.Val(dwarf.AttrCompDir).(string)
	places := readLineTable(table, addresses)
	scopes := readScopes(data, reader, addresses)
	files := table.Files()
	for address, place := range places {
		var calls []call
		for _, scope := range slices.Backward(scopes[address]) {
			place.function = functionName(data, scope)
			calls = append(calls, place)
			// An inlined function says where its caller called it.
			line, _ := scope.Val(dwarf.AttrCallLine).(int64)
			place = call{line: int(line)}
			if file, ok := scope.Val(dwarf.AttrCallFile).(int64); ok && uint64(file) < uint64(len(files)) && files[file] != nil {
				place.file = files[file].Name
			}
		}
		if len(calls) == 0 {
			calls = []call{place}
		}
		for i := range calls {
			if filepath.IsAbs(dir) {
				calls[i].file = absolute(calls[i].file, dir)
			}
			calls[i].file = strings.ToValidUTF8(calls[i].file, "\uFFFD")
		}
		found[address] = calls
	}
}

// readLineTable reads the whole table, because its sequences come in no order.
func readLineTable(table *dwarf.LineReader, addresses []uint64) map[uint64]call {
	places := map[uint64]call{}
	previous := dwarf.LineEntry{EndSequence: true}
	discarded := false
	for row := (dwarf.LineEntry{}); table.Next(&row) == nil; previous = row {
		if previous.EndSequence {
			discarded = row.Address == 0
			continue
		}
		if discarded || previous.File == nil {
			continue
		}
		for i, _ := slices.BinarySearch(addresses, previous.Address); i < len(addresses) && addresses[i] < row.Address; i++ {
			places[addresses[i]] = call{file: previous.File.Name, line: previous.Line}
		}
	}
	return places
}

// readScopes returns the function that holds each address, and then those inlined in it, outermost first.
func readScopes(data *dwarf.Data, reader *dwarf.Reader, addresses []uint64) map[uint64][]*dwarf.Entry {
	scopes := map[uint64][]*dwarf.Entry{}
	for depth := 1; depth > 0; {
		entry, err := reader.Next()
		switch {
		case entry == nil || err != nil || entry.Tag == dwarf.TagCompileUnit:
			return scopes
		case entry.Tag == 0:
			depth--
		case entry.Children:
			depth++
		}
		if entry.Tag != dwarf.TagSubprogram && entry.Tag != dwarf.TagInlinedSubroutine {
			continue
		}
		ranges, _ := data.Ranges(entry)
		for _, address := range within(addresses, ranges) {
			if entry.Tag == dwarf.TagSubprogram {
				delete(scopes, address)
			}
			scopes[address] = append(scopes[address], entry)
		}
	}
	return scopes
}

// functionName follows an entry to its declaration. Only the linkage name has the namespaces in it.
func functionName(data *dwarf.Data, entry *dwarf.Entry) string {
	const mipsLinkageName = dwarf.Attr(0x2007) // what DWARF 3 and nvcc use
	var plain string
	for range 8 {
		for _, attribute := range []dwarf.Attr{dwarf.AttrLinkageName, mipsLinkageName} {
			if name, ok := entry.Val(attribute).(string); ok {
				return readable(name)
			}
		}
		if name, ok := entry.Val(dwarf.AttrName).(string); ok {
			plain = strings.ToValidUTF8(name, "\uFFFD")
		}
		next, ok := entry.Val(dwarf.AttrAbstractOrigin).(dwarf.Offset)
		if !ok {
			if next, ok = entry.Val(dwarf.AttrSpecification).(dwarf.Offset); !ok {
				break
			}
		}
		reader := data.Reader()
		reader.Seek(next)
		if entry, _ = reader.Next(); entry == nil || entry.Tag != dwarf.TagSubprogram {
			break
		}
	}
	return plain
}
