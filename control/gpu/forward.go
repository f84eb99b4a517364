package gpu

// Importing C compiles forward.c. Generate its list of names again when go-nvml is upgraded.

//go:generate ../../scripts/list-nvml.sh forward.h

// #cgo LDFLAGS: -ldl
import "C"
