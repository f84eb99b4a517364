package dump_test

import (
	"encoding/json"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cudaguard/cudaguard/control/dump"
	"github.com/cudaguard/cudaguard/control/replay"
)

// promised is what the first release gave its word on. A null here allows any type.
const promised = `{
  "schema": 1,
  "run": {"id": "", "command": [""], "exit_code": 1, "signal": null, "events": 0, "lost_events": 0},
  "moment": {"kind": "", "seconds": 0, "step": 0},
  "failure": {"process": 1, "pid": 0, "device": "", "stream": 1, "bytes": 0, "stack": [{"file": "", "line": 0, "function": ""}]},
  "diagnosis": {"cause": "", "confidence": "", "summary": "", "sites": [{"file": "", "line": 0, "function": "", "bytes": 0}],
                "advice": [{"text": "", "saves_bytes": null}], "ruled_out": [], "contributing": [],
                "fit": {"batch_factor": null, "needs_at_least_bytes": null}, "warnings": []},
  "devices": [{"uuid": "", "name": "", "total_bytes": 0, "quota_bytes": null, "driver_bytes": 0, "peak_driver_bytes": 0,
               "tensor_bytes": 0, "overhead_bytes": 0, "other_processes_bytes": 0,
               "streams": [{"process": 1, "id": null, "layer": "", "live_bytes": 0, "peak_bytes": 0, "allocations": 0, "frees": 0}]}],
  "live": [{"layer": "", "kind": "", "process": 1, "pid": 0, "device": "", "stream": null, "address": "", "bytes": 0,
            "age_seconds": 0, "stack": [{"file": "", "line": 0, "function": ""}]}]
}`

func conforms(t *testing.T, path string, got, want any) {
	t.Helper()
	if want != nil && reflect.TypeOf(got) != reflect.TypeOf(want) {
		t.Errorf("%s is %#v, and has to be a %T", path, got, want)
		return
	}
	switch want := want.(type) {
	case map[string]any:
		for name := range want {
			field, present := got.(map[string]any)[name]
			if !present {
				t.Errorf("%s.%s is gone", path, name)
			}
			conforms(t, path+"."+name, field, want[name])
		}
	case []any:
		if got := got.([]any); len(want) > 0 && len(got) == 0 {
			t.Errorf("%s is empty", path)
		} else if len(want) > 0 {
			conforms(t, path+"[0]", got[0], want[0])
		}
	}
}

func TestJSONKeepsItsPromise(t *testing.T) {
	var got, want any
	check(t, json.Unmarshal(showJSON(t, trained().Record(t), dump.Options{}), &got))
	check(t, json.Unmarshal([]byte(promised), &want))
	conforms(t, "", got, want)
}

func TestJSONOfARunThatSurvived(t *testing.T) {
	out := showJSON(t, survivor(plainly).Record(t), dump.Options{By: "site"})
	golden(t, "survivor.json", regexp.MustCompile(`(?s)  "diagnosis": \{.*?\n  \},\n`).ReplaceAllString(string(out), ""))
}

type document struct {
	Run struct {
		ID               string
		Events, Failures uint64
		ExitCode         int `json:"exit_code"`
		Damaged          bool
	}
	Moment struct {
		Kind string
		Step *uint64
	}
	Failure *struct {
		Outcome string
		Bytes   uint64
		Site    struct{ Line int }
	}
	Diagnosis *struct{ Cause string }
	Devices   []struct {
		UUID    string
		Driver  uint64  `json:"driver_bytes"`
		Tensors *uint64 `json:"tensor_bytes"`
		Streams []struct {
			Layer string
			Live  uint64 `json:"live_bytes"`
		}
	}
	Groups []struct {
		Role  string
		Bytes uint64
	}
	Count int `json:"live_count"`
	Live  []struct {
		Layer, Device string
		Bytes         uint64
	}
}

func parse(t *testing.T, run *replay.Run, options dump.Options) (doc document) {
	t.Helper()
	check(t, json.Unmarshal(showJSON(t, run, options), &doc))
	return doc
}

func TestJSONAddsUpAtEveryMoment(t *testing.T) {
	run := trained().Record(t)
	for _, at := range []string{"oom", "peak", "end", "step:5", "1.2s"} {
		for _, by := range dump.Groupings[:5] {
			doc := parse(t, run, dump.Options{At: at, By: by})
			live, streams, totals := map[string]uint64{}, map[string]uint64{}, map[string]uint64{}
			for _, block := range doc.Live {
				live[block.Device+block.Layer] += block.Bytes
			}
			var ungrouped uint64
			for _, device := range doc.Devices {
				totals[device.UUID+"driver"], totals[device.UUID+"tensor"] = device.Driver, *device.Tensors
				ungrouped += *device.Tensors
				for _, stream := range device.Streams {
					streams[device.UUID+stream.Layer] += stream.Live
				}
			}
			for _, group := range doc.Groups {
				ungrouped -= group.Bytes
			}
			if !maps.Equal(live, totals) || !maps.Equal(streams, totals) || ungrouped != 0 || doc.Count != len(doc.Live) {
				t.Errorf("--at %s --by %s: blocks %v, streams %v, totals %v, %d bytes in no group", at, by, live, streams, totals, ungrouped)
			}
		}
	}
}

func TestTopKeepsTheLargest(t *testing.T) {
	run, three := trained().Record(t), 3
	all, top := parse(t, run, dump.Options{}), parse(t, run, dump.Options{Top: &three})
	if !slices.Equal(top.Live, all.Live[:3]) || top.Count != len(all.Live) || all.Live[0].Bytes <= all.Live[len(all.Live)-1].Bytes {
		t.Errorf("got %v of %d", top.Live, top.Count)
	}
}

func TestAStepByRole(t *testing.T) {
	doc := parse(t, trained().Record(t), dump.Options{At: "step:7", By: "role"})
	roles := map[string]uint64{}
	for _, group := range doc.Groups {
		roles[group.Role] += group.Bytes
	}
	const weights = 2 * 4 * 4 * mib // ranks, layers, and each layer's
	if *doc.Moment.Step != 7 || roles["optimizer"] != 2*weights {
		t.Errorf("step %d has %v", *doc.Moment.Step, roles)
	}
}

func TestASurvivedFailureIsCountedButIsNotTheCause(t *testing.T) {
	run := survivor(plainly).Record(t)
	if doc := parse(t, run, dump.Options{}); doc.Failure != nil || doc.Diagnosis.Cause != "none" || doc.Run.Failures != 1 || doc.Moment.Kind != "peak" {
		t.Errorf("by default: %+v", doc)
	}
	if doc := parse(t, run, dump.Options{At: "first-oom"}); doc.Failure == nil || doc.Failure.Bytes != 1000*mib || doc.Failure.Outcome == "final" {
		t.Errorf("at the failure: %+v", doc)
	}
}

func TestEveryFieldIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/json.md")
	check(t, err)
	var visit func(of reflect.Type)
	visit = func(of reflect.Type) {
		switch of.Kind() {
		case reflect.Pointer, reflect.Slice:
			visit(of.Elem())
		case reflect.Struct:
			for i := range of.NumField() {
				name, _, _ := strings.Cut(of.Field(i).Tag.Get("json"), ",")
				if name != "" && name != "-" && !strings.Contains(string(page), "`"+name+"`") {
					t.Errorf("docs/json.md lacks `%s`, of %s", name, of)
				}
				if name != "" || of.Field(i).Anonymous {
					visit(of.Field(i).Type)
				}
			}
		}
	}
	for _, shape := range dump.Shapes {
		visit(reflect.TypeOf(shape))
	}
}
