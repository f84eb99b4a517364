package main

import (
	"debug/dwarf"
	"debug/elf"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// layoutClaims asserts the enumerators, sizes and offsets that the compiler finds in the source.
func layoutClaims(source string, partial []string) ([]string, error) {
	types, err := declaredTypes(source)
	if err != nil {
		return nil, err
	}
	var claims []string
	for _, declared := range types {
		var name string
		switch declared := declared.(type) {
		case *dwarf.EnumType:
			for _, value := range declared.Val {
				if nvidiaName.MatchString(value.Name) {
					claims = append(claims, assertion("%s == %d", value.Name, value.Val))
				}
			}
		case *dwarf.TypedefType:
			name = declared.Name
		case *dwarf.StructType:
			name = "struct " + declared.StructName
		}
		if !nvidiaName.MatchString(strings.TrimPrefix(name, "struct ")) || declared.Size() <= 0 {
			continue
		}
		if !slices.Contains(partial, name) {
			claims = append(claims, assertion("sizeof(%s) == %d", name, declared.Size()))
		}
		claims = append(claims, fieldClaims(name, "", 0, declared)...)
	}
	return claims, nil
}

// fieldClaims descends into nameless structs and unions; those with names get claims of their own.
func fieldClaims(name, path string, base int64, declared dwarf.Type) []string {
	if alias, ok := declared.(*dwarf.TypedefType); ok && path == "" {
		declared = alias.Type
	}
	record, ok := declared.(*dwarf.StructType)
	if !ok {
		return nil
	}
	var claims []string
	for _, field := range record.Field {
		if strings.HasPrefix(field.Name, "skipped") {
			continue
		}
		inner := path
		offset := base + field.ByteOffset
		if field.Name != "" {
			member := path + field.Name
			claims = append(claims, assertion("offsetof(%[1]s, %[2]s) == %[3]d && sizeof ((%[1]s *)0)->%[2]s == %[4]d",
				name, member, offset, field.Type.Size()))
			inner = member + "."
		}
		claims = append(claims, fieldClaims(name, inner, offset, field.Type)...)
	}
	return claims
}

func declaredTypes(source string) ([]dwarf.Type, error) {
	dir, err := os.MkdirTemp("", "checkheaders")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	object := filepath.Join(dir, "types.o")
	if _, err := cc(source, "-g", "-fno-eliminate-unused-debug-types", "-c", "-o", object); err != nil {
		return nil, err
	}
	file, err := elf.Open(object)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.DWARF()
	if err != nil {
		return nil, err
	}
	var types []dwarf.Type
	for reader := info.Reader(); ; {
		entry, err := reader.Next()
		if entry == nil {
			return types, err
		}
		if entry.Tag == dwarf.TagTypedef || entry.Tag == dwarf.TagStructType || entry.Tag == dwarf.TagEnumerationType {
			declared, err := info.Type(entry.Offset)
			if err != nil {
				return nil, err
			}
			types = append(types, declared)
		}
	}
}
