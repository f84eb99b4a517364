// Package shim holds the C that runs inside a job. Its C files carry the build tag shim, which only the
// library's own build sets; for the command, this package is those sources and the built library as data.
package shim

import (
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"runtime"
)

// Sources holds everything that the library is built from.
//
//go:embed *.c *.h *.def exports.txt
var Sources embed.FS

//go:embed prebuilt
var prebuilt embed.FS

// PrebuiltName is the name under which make leaves the library for a machine of the given GOARCH in the
// folder prebuilt. It holds a digest of the sources, so a library that they have outdated is never used.
func PrebuiltName(arch string) string {
	digest := sha256.New()
	files, _ := Sources.ReadDir(".") // embedded files cannot fail to be read
	buffer := make([]byte, 4096)     // copies of whole files would slow every start
	for _, file := range files {
		content, _ := Sources.Open(file.Name())
		size, _ := io.CopyBuffer(digest, content, buffer)
		_, _ = fmt.Fprintf(digest, "%s %d\n", file.Name(), size)
	}
	return hex.EncodeToString(digest.Sum(nil)[:8]) + "-" + arch + ".so"
}

// Prebuilt returns the library that make built, or nil in a binary made by go build or go install alone.
func Prebuilt() []byte {
	library, _ := fs.ReadFile(prebuilt, "prebuilt/"+PrebuiltName(runtime.GOARCH))
	return library
}
