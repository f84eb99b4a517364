//go:build shim

package shim

// Importing C makes cgo compile this folder's C files. Package cgo/build gives the flags.

import "C"
