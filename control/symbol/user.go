package symbol

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/cudaguard/cudaguard/cgo"
)

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

func beginsWithAny(text string, starts ...string) bool {
	return slices.ContainsFunc(starts, func(start string) bool { return strings.HasPrefix(text, start) })
}

func inPackage(path string) bool {
	return containsAny(path, "/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3", "/torchinductor_")
}

// userPython says whether the first of frames, which is in file, is the user's own.
func userPython(file string, frames []cgo.Frame) bool {
	if file == "<string>" {
		// That is `python -c` if the stack begins there, and otherwise code that a library generated.
		return frames[len(frames)-1].File == file
	}
	if strings.HasPrefix(file, "<") {
		return beginsWithAny(file, "<stdin", "<ipython-input", "<python-input")
	}
	return file != "" && !inPackage(file)
}

// userModule says whether an executable or shared library looks like the user's own, by its path.
func userModule(path string) bool {
	return filepath.IsAbs(path) && !inPackage(path) &&
		!beginsWithAny(path, "/lib/", "/lib64/", "/bin/", "/usr/lib", "/usr/bin/", "/usr/local/cuda", "/usr/local/nvidia/", "/opt/nvidia/") &&
		!beginsWithAny(filepath.Base(path), "python", "libpython", "libc.so", "libstdc++", "libgomp", "libffi", "ld-linux",
			"libcuda.so", "libcudart", "libcudaguard", "libcublas", "libcudnn", "libcufft", "libcurand", "libcusolver",
			"libcusparse", "libnccl", "libnvinfer", "libnvidia-", "libtorch", "libc10")
}

// userCode tells the user's own frames from those that a library's headers put in the user's module.
func userCode(function, file string) bool {
	return !beginsWithAny(function, "std::", "__gnu_cxx::", "thrust::", "cub::", "cudart::", "libcudart_static_", "at::", "c10::") &&
		!beginsWithAny(file, "/usr/include/", "/usr/lib/", "/usr/local/cuda", "/rustc/") &&
		!containsAny(file, "/include/c++/", "-linux/include/") && !inPackage(file)
}
