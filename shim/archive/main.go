//go:build shim

// Command archive is never run. Built with -buildmode=c-archive, it is an archive that holds the
// library's C objects, which are then linked without the Go runtime that lies beside them.
package main

import _ "github.com/cudaguard/cudaguard/shim"

func main() {}
