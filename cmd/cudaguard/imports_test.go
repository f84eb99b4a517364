package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/cudaguard/cudaguard/"

// layers lists the product's packages, lowest first. A package imports only from layers below its own.
var layers = [][]string{
	{"shim", "store", "control/text", "control/proc"},
	{"cgo/build"},
	{"cgo"},
	{"control/gpu", "control/symbol", "control/quota", "control/steps"},
	{"control/replay", "control/policy"},
	{"control/scene"},
	{"control/blocks", "control/roles"},
	{"control/diagnose"},
	{"control/report"},
	{"control/dump"},
	{"control/collect"},
	{"control/launch", "control/serve", "control/ranks"},
	{"control/doctor"},
	{"control/complete", "control/output"},
	{"control/page", "control/export", "control/diff"},
	{"control/check", "control/top"},
	{"cmd/cudaguard", "cmd/cudaguard/cudaguard-probe"},
}

// wrappers gives the one package that may import each library that would otherwise spread.
var wrappers = map[string]string{
	"github.com/NVIDIA/go-nvml": "control/gpu",
	"github.com/urfave/cli":     "cmd/cudaguard",
	"go.etcd.io/bbolt":          "store",
	"gorgonia.org/cu":           "cmd/cudaguard/cudaguard-probe",
}

func layerOf(name string) int {
	return slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, name) })
}

func TestImportsPointOneWay(t *testing.T) {
	list := exec.Command("go", "list", "-C", "../..", "-tags", "cuda", "-f", `{{.ImportPath}} {{join .Imports " "}}`,
		"./shim", "./cgo/...", "./store/...", "./control/...", "./cmd/...")
	output, err := list.Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	unseen := slices.Concat(layers...)
	for line := range strings.Lines(string(output)) {
		paths := strings.Fields(line)
		name := strings.TrimPrefix(paths[0], module)
		unseen = slices.DeleteFunc(unseen, func(listed string) bool { return listed == name })
		if layerOf(name) < 0 {
			t.Errorf("%s is in no layer; add it to the list in this file", name)
			continue
		}
		for _, path := range paths[1:] {
			imported, ours := strings.CutPrefix(path, module)
			if layer := layerOf(imported); ours && (layer < 0 || layer >= layerOf(name)) {
				t.Errorf("%s imports %s, which is not in a lower layer", name, imported)
			}
			if name == "store" && path == "C" || ours && strings.HasSuffix(name, "-probe") {
				t.Errorf("%s imports %s, of which it must know nothing", name, path)
			}
			for library, wrapper := range wrappers {
				if strings.HasPrefix(path, library) && name != wrapper {
					t.Errorf("%s imports %s, which is for %s alone", name, path, wrapper)
				}
			}
		}
	}
	if len(unseen) > 0 {
		t.Errorf("the layers name %v, which do not exist", unseen)
	}
}
