// Command checkheaders compares the project's declarations of CUDA and NVML with NVIDIA's headers:
// constants, the layout of types, prototypes, and the symbol that each function's name stands for.
//
//	checkheaders -nvidia DIR [-partial TYPE,TYPE] HEADER...
//
// It states what each header declares as assertions in C, and compiles them against NVIDIA's.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

const nvidiaHeaders = `#include <stddef.h>
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <nvml.h>
`

var (
	nvidiaName = regexp.MustCompile(`^(cu[A-Z]|cuda[A-Z]|cuuint|CU[a-z_]|CUDA(RT)?_|nvml[A-Z]|NVML_)`)
	// Macros that stand for a number or a handle.
	constant  = regexp.MustCompile(`(?m)^#define (\w+) ([(\d].*)$`)
	prototype = regexp.MustCompile(`(?m)^[a-zA-Z][\w *]*?\b((?:cu|nvml)\w+)\([^;{]*\);`)
)

func main() {
	nvidia := flag.String("nvidia", "", "the `folder` of NVIDIA's headers")
	partial := flag.String("partial", "", "the `types` of which only the first fields are declared")
	flag.Parse()
	for _, header := range flag.Args() {
		count, err := check(header, "-I"+*nvidia, strings.Split(*partial, ","))
		if err != nil {
			fmt.Fprintf(os.Stderr, "%s differs from NVIDIA's headers:\n%v\n", header, err)
			os.Exit(1)
		}
		fmt.Printf("%s: %d declarations agree with NVIDIA's\n", header, count)
	}
}

func check(header, nvidia string, partial []string) (int, error) {
	path, err := filepath.Abs(header)
	if err != nil {
		return 0, err
	}
	ours := fmt.Sprintf("#include %q\n", path)
	claims, err := layoutClaims(ours, partial)
	if err != nil {
		return 0, err
	}
	macros, err := cc(ours, "-E", "-dM")
	if err != nil {
		return 0, err
	}
	for _, match := range constant.FindAllStringSubmatch(macros, -1) {
		if nvidiaName.MatchString(match[1]) {
			claims = append(claims, assertion("(size_t)(%s) == (size_t)(%s)", match[1], match[2]))
		}
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	var functions []string
	for _, match := range prototype.FindAllStringSubmatch(string(text), -1) {
		functions = append(functions, match[1])
		// The first line needs NVIDIA to have declared it, and the second to have done so with this type.
		claims = append(claims, assertion("sizeof &%s", match[1])+"\n"+match[0])
	}
	source := nvidiaHeaders + "#define SIMGPU_DEFAULT(value)\n" + strings.Join(claims, "\n")
	if _, err := cc(source, nvidia, "-w", "-fsyntax-only"); err != nil {
		return 0, err
	}
	return len(claims), sameSymbols(ours, nvidia, functions)
}

// sameSymbols checks the macros that rename functions, with either kind of default stream.
func sameSymbols(ours, nvidia string, functions []string) error {
	const mark = "THE_NAMES"
	list := mark + " " + strings.Join(functions, " ")
	for _, streams := range []string{"-DLEGACY_STREAMS", "-DCUDA_API_PER_THREAD_DEFAULT_STREAM"} {
		var symbols [2][]string
		for i, headers := range []string{ours, nvidiaHeaders} {
			out, err := cc(headers+list, nvidia, streams, "-E", "-P")
			if err != nil {
				return err
			}
			_, names, _ := strings.Cut(out, mark)
			symbols[i] = strings.Fields(names)
		}
		for i, name := range functions {
			if symbols[0][i] != symbols[1][i] {
				return fmt.Errorf("with %s, %s is %s and should be %s", streams, name, symbols[0][i], symbols[1][i])
			}
		}
	}
	return nil
}

func assertion(format string, args ...any) string {
	condition := fmt.Sprintf(format, args...)
	return fmt.Sprintf("_Static_assert(%s, %q);", condition, condition)
}

func cc(source string, args ...string) (string, error) {
	var complaints strings.Builder
	cmd := exec.Command(cmp.Or(os.Getenv("CC"), "cc"), append(args, "-x", "c", "-")...)
	cmd.Stdin = strings.NewReader(source)
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s%w", &complaints, err)
	}
	return string(out), nil
}
