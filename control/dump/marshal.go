package dump

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"
	"unicode"
	"unicode/utf16"
)

// WriteJSON writes a value as every verb's --json does.
func WriteJSON(w io.Writer, value any) error {
	out, err := marshal(value, "  ")
	if err == nil {
		_, err = w.Write(append(out, '\n'))
	}
	return err
}

// marshal leaves "<module>" as people search for it, and escapes what a terminal would act on, some of
// which JSON allows bare. The result has no final newline.
func marshal(value any, indent string) ([]byte, error) {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	plain := bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
	if !slices.ContainsFunc(plain, func(b byte) bool { return b > '~' }) {
		return plain, nil
	}
	var out []byte
	for _, r := range string(plain) {
		if r <= '~' || unicode.IsGraphic(r) {
			out = append(out, string(r)...)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out, nil
}

// unless gives nil in place of the value that stands for "not known".
func unless[T comparable](unknown, value T) *T { return when(value != unknown, value) }

func when[T any](known bool, value T) *T {
	if !known {
		return nil
	}
	return &value
}

// array keeps an empty list from being written as null.
func array[T any](list []T) []T { return append([]T{}, list...) }

func seconds(t time.Duration) float64 { return float64(t.Milliseconds()) / 1000 }
