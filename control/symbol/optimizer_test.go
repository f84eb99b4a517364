package symbol

import "testing"

func TestOptimizerIn(t *testing.T) {
	for source, want := range map[string]string{
		"o = torch.optim.AdamW(model.parameters(), lr=1e-3)":                     "AdamW()",
		"o = optim.SGD(filter(f, m.parameters()),\n    momentum = 0.9)":          "SGD(momentum=0.9)",
		"o = optim.SGD(p, momentum=0.0)":                                         "SGD()",
		"# o = optim.SGD(p)\no = optim.Adam(p, fused=True)":                      "Adam(fused=True)",
		"a = optim.Adam(g.parameters())\nb = optim.Adam(d.parameters(), lr=0.1)": "Adam()",
		"if fast:\n    o = optim.SGD(p)\nelse:\n    o = optim.Adam(p)":           "",
		"o = make_optimizer(config)":                                             "",
	} {
		if got := optimizerIn([]byte(source)); got != want {
			t.Errorf("optimizerIn(%q) = %q, want %q", source, got, want)
		}
	}
}
