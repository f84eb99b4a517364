package dump

import (
	"bufio"
	"bytes"
	"io"
	"time"

	"github.com/cudaguard/cudaguard/control/diagnose"
	"github.com/cudaguard/cudaguard/control/replay"
	"github.com/cudaguard/cudaguard/store"
)

// The JSON is a promise: fields may be added, never renamed or removed. What is not known is null.

// Schema is the version of `dump --json`.
const Schema = 1

// document is all of `dump --json` but `live`, which is streamed after it.
type document struct {
	Schema       int                 `json:"schema"`
	Run          runJSON             `json:"run"`
	Moment       Moment              `json:"moment"`
	Failure      *failureJSON        `json:"failure"`
	Diagnosis    *diagnose.Diagnosis `json:"diagnosis"`
	Devices      []deviceJSON        `json:"devices"`
	OffCard      []streamJSON        `json:"off_card_streams"`
	Processes    []processJSON       `json:"processes"`
	Failures     []failureJSON       `json:"failures"`
	Crossings    []failureJSON       `json:"crossings"`
	Groups       []groupJSON         `json:"groups,omitzero"`
	Thinned      []spanJSON          `json:"thinned"`
	ThinnedSteps uint64              `json:"thinned_steps"`
	Notes        []string            `json:"notes"`
	LiveCount    int                 `json:"live_count"`
}

type runJSON struct {
	ID          string     `json:"id"`
	Command     []string   `json:"command"`
	ExitCode    *int       `json:"exit_code"`
	Signal      *string    `json:"signal"`
	Events      uint64     `json:"events"`
	LostEvents  uint64     `json:"lost_events"`
	Job         *string    `json:"job"`
	Host        *string    `json:"host"`
	Started     *time.Time `json:"started"`
	Ended       *time.Time `json:"ended"`
	Running     bool       `json:"running"`
	OutOfMemory bool       `json:"out_of_memory"`
	Failures    uint64     `json:"failures"`
	Crossings   uint64     `json:"crossings"`
	Steps       *uint64    `json:"steps"`
	PeakBytes   uint64     `json:"peak_bytes"`
	Damaged     bool       `json:"damaged"`
}

// Moment is the `moment` of the JSON.
type Moment struct {
	Kind    string  `json:"kind"`
	Seconds float64 `json:"seconds"`
	Step    *uint64 `json:"step"`
	Events  uint64  `json:"events"`
}

// MomentJSON is a moment as `dump --json` has it.
func MomentJSON(m replay.Moment) Moment {
	return Moment{m.Kind, seconds(m.Time), when(m.HasStep, m.Step), m.Index}
}

// whereJSON says whose a block or a request is.
type whereJSON struct {
	Process store.ProcessID `json:"process"`
	PID     *int            `json:"pid"`
	Device  *string         `json:"device"`
	Stream  *store.StreamID `json:"stream"`
}

type failureJSON struct {
	whereJSON
	Bytes     *uint64 `json:"bytes"`
	Number    uint64  `json:"number"`
	Seconds   float64 `json:"seconds"`
	Layer     string  `json:"layer"`
	Kind      string  `json:"kind"`
	Outcome   *string `json:"outcome"`
	Attempts  uint64  `json:"attempts"`
	Refused   bool    `json:"refused"`
	FreeBytes *uint64 `json:"free_bytes"`
	originJSON
}

type deviceJSON struct {
	UUID                string       `json:"uuid"`
	Name                *string      `json:"name"`
	Index               *int         `json:"index"`
	TotalBytes          *uint64      `json:"total_bytes"`
	QuotaBytes          *uint64      `json:"quota_bytes"`
	DriverBytes         uint64       `json:"driver_bytes"`
	PeakDriverBytes     uint64       `json:"peak_driver_bytes"`
	TensorBytes         *uint64      `json:"tensor_bytes"`
	PeakTensorBytes     *uint64      `json:"peak_tensor_bytes"`
	OverheadBytes       *uint64      `json:"overhead_bytes"`
	OtherProcessesBytes *uint64      `json:"other_processes_bytes"`
	Streams             []streamJSON `json:"streams"`
}

type streamJSON struct {
	Process     store.ProcessID `json:"process"`
	ID          *store.StreamID `json:"id"`
	Kind        *string         `json:"kind"`
	Layer       string          `json:"layer"`
	LiveBytes   uint64          `json:"live_bytes"`
	PeakBytes   uint64          `json:"peak_bytes"`
	Allocations uint64          `json:"allocations"`
	Frees       uint64          `json:"frees"`
}

type processJSON struct {
	Process  store.ProcessID   `json:"process"`
	PID      *int              `json:"pid"`
	Rank     *string           `json:"rank"`
	Command  []string          `json:"command"`
	ExitCode *int              `json:"exit_code"`
	Python   *string           `json:"python"`
	Torch    *string           `json:"torch"`
	Env      map[string]string `json:"env,omitempty"`
}

type groupJSON struct {
	Device  *string         `json:"device"`
	Name    string          `json:"name"`
	Site    *frameJSON      `json:"site,omitempty"`
	Role    string          `json:"role,omitempty"`
	Process store.ProcessID `json:"process,omitempty"`
	Stream  store.StreamID  `json:"stream,omitempty"`
	Bytes   uint64          `json:"bytes"`
	Blocks  int             `json:"blocks"`
}

type spanJSON struct {
	FromSeconds  float64 `json:"from_seconds"`
	UntilSeconds float64 `json:"until_seconds"`
	Events       uint64  `json:"events"`
}

type blockJSON struct {
	Layer string `json:"layer"`
	Kind  string `json:"kind"`
	whereJSON
	Address    string  `json:"address"`
	Bytes      uint64  `json:"bytes"`
	AgeSeconds float64 `json:"age_seconds"`
	Cache      bool    `json:"cache,omitempty"`
	Grad       bool    `json:"grad,omitempty"`
}

// JSON writes the document of `dump --json`.
func JSON(w io.Writer, run *replay.Run, options Options) error {
	v, err := newView(run, options)
	if err != nil {
		return err
	}
	doc, err := v.document()
	if err != nil {
		return err
	}
	head, err := marshal(doc, "  ")
	if err != nil {
		return err
	}
	// A write error stays with the buffer, which returns it from every later call.
	out := bufio.NewWriterSize(w, 1<<16)
	_, _ = out.Write(bytes.TrimSuffix(head, []byte("\n}")))
	_, _ = out.WriteString(",\n  \"live\": [")
	origins := originWriter{run: run, withStack: true}
	blocks := v.largestFirst()
	separator := "\n    "
	for _, block := range blocks[:v.limit(len(blocks), len(blocks))] {
		_, _ = out.WriteString(separator)
		separator = ",\n    "
		entry := blockJSON{
			Layer: block.Layer.String(), Kind: block.Kind.String(), whereJSON: where(run, block),
			Address: address(block), Bytes: block.Bytes, AgeSeconds: seconds(max(v.moment.Time-block.Born, 0)),
			Cache: replay.Carved(block), Grad: block.Flags&store.Grad != 0,
		}
		if err := origins.write(out, entry, block.Stack); err != nil {
			return err
		}
	}
	_, _ = out.WriteString("\n  ]\n}\n")
	return out.Flush()
}

func (v *view) document() (*document, error) {
	run := v.run
	doc := &document{
		Schema:       Schema,
		Moment:       MomentJSON(v.moment),
		Devices:      []deviceJSON{},
		OffCard:      v.streams(store.NoCard),
		Processes:    []processJSON{},
		Failures:     v.episodes(run.Failures),
		Crossings:    v.episodes(run.Crossings),
		Thinned:      []spanJSON{},
		ThinnedSteps: run.ThinnedSteps(),
		LiveCount:    v.state.Len(),
	}
	if episode := v.failure(); episode != nil {
		failure := v.episode(episode, true)
		doc.Failure = &failure
	}
	for _, card := range run.Summary.Cards {
		if card.Card != store.NoCard {
			doc.Devices = append(doc.Devices, v.device(card.Card))
		}
	}
	for _, p := range run.Run.Processes {
		doc.Processes = append(doc.Processes, processJSON{
			p.ID, unless(0, p.PID), unless("", Rank(&p)), array(p.Command), p.ExitCode, unless("", p.Python), unless("", p.Torch), p.Env,
		})
	}
	for _, span := range run.Thinned() {
		doc.Thinned = append(doc.Thinned, spanJSON{seconds(span.From), seconds(span.Until), span.End - span.First})
	}
	var err error
	if v.By != "" && v.By != byNone {
		if doc.Groups, err = v.groupsJSON(); err != nil {
			return nil, err
		}
	}
	// Reading may find damage, so what speaks of that comes last.
	doc.Diagnosis, err = v.diagnose()
	doc.Notes = array(v.notes(err))
	doc.Run = describeRun(&run.Header, run.Running)
	doc.Run.Damaged = run.Damaged
	return doc, nil
}

func describeRun(header *store.Header, running bool) runJSON {
	run, summary := &header.Run, &header.Summary
	return runJSON{
		ID: run.ID, Command: array(run.Command), ExitCode: run.ExitCode, Signal: unless("", run.Signal),
		Events: run.Events, LostEvents: run.LostEvents, Job: unless("", run.Job), Host: unless("", run.Host),
		Started: when(!run.Started.IsZero(), run.Started.UTC()), Ended: when(!run.Ended.IsZero() && !running, run.Ended.UTC()),
		Running: running, OutOfMemory: header.DiedOfMemory(), Failures: summary.Failures, Crossings: summary.Crossings,
		Steps: when(summary.StepKind.Numbered(), summary.Steps), PeakBytes: peakUsage(summary),
	}
}

// peakUsage is the most that the job ever held on one card, overhead included.
func peakUsage(summary *store.Summary) (peak uint64) {
	for _, card := range summary.Cards {
		if card.Card != store.NoCard {
			peak = max(peak, card.PeakUsage)
		}
	}
	return peak
}

func where(run *replay.Run, e *store.Event) whereJSON {
	return whereJSON{e.Process, unless(0, run.Process(e.Process).PID), unless("", run.Card(e.Card).UUID), unless(store.NoStream, e.Stream)}
}

func (v *view) episodes(list []store.Episode) []failureJSON {
	described := []failureJSON{}
	for i := range list {
		described = append(described, v.episode(&list[i], false))
	}
	return described
}

func (v *view) episode(episode *store.Episode, withStack bool) failureJSON {
	e := &episode.Event
	return failureJSON{
		whereJSON: where(v.run, e), Bytes: when(sized(e), e.Bytes),
		Number: episode.Number, Seconds: seconds(e.Time), Layer: e.Layer.String(), Kind: e.Kind.String(),
		Outcome: when(e.Op == store.Failure, episode.Outcome.String()), Attempts: episode.Attempts,
		Refused: e.Flags&store.Refused != 0, FreeBytes: unless(store.Unknown, e.CardFree()),
		originJSON: originOf(v.run.Stack(e.Stack), withStack),
	}
}

func (v *view) device(id store.CardID) deviceJSON {
	card, now, peak, tensors := v.run.Card(id), v.state.Card(id), v.peakOf(id), v.hasTensors(id)
	return deviceJSON{
		UUID: card.UUID, Name: unless("", card.Name), Index: unless(-1, card.Index),
		TotalBytes:          when(card.TotalBytes != 0 && card.TotalBytes != store.Unknown, card.TotalBytes),
		QuotaBytes:          unless(store.Unlimited, v.state.Quota(id)),
		DriverBytes:         now.Layers[store.Driver].Live,
		PeakDriverBytes:     peak.Layers[store.Driver].Peak,
		TensorBytes:         when(tensors, now.Layers[store.Tensor].Live),
		PeakTensorBytes:     when(tensors, peak.Layers[store.Tensor].Peak),
		OverheadBytes:       unless(store.Unknown, v.state.Overhead(id)),
		OtherProcessesBytes: unless(store.Unknown, v.run.OtherBytes(v.state, v.moment, id)),
		Streams:             v.streams(id),
	}
}

// streams has a row for each stream and layer that has allocated on the card.
func (v *view) streams(card store.CardID) []streamJSON {
	rows := []streamJSON{}
	for _, row := range v.streamRows(card) {
		rows = append(rows, streamJSON{
			row.process, unless(store.NoStream, row.stream), unless("", streamKind(v.run, row.process, row.stream)),
			row.layer.String(), row.Live, row.Peak, row.Allocations, row.Frees,
		})
	}
	return rows
}

func (v *view) groupsJSON() ([]groupJSON, error) {
	groups, err := v.groups(v.By)
	rows := []groupJSON{}
	for _, g := range groups[:v.limit(len(groups), len(groups))] {
		row := groupJSON{
			Device: unless("", v.run.Card(g.card).UUID), Role: string(g.role), Process: g.process, Stream: g.stream,
			Bytes: g.bytes, Blocks: g.blocks,
		}
		switch v.By {
		case bySite:
			row.Name, row.Site = g.site.Label(), when(g.site.Kind != 0, frameOf(&g.site.Frame))
		case byRole:
			row.Name = g.role.Label()
		case byStream:
			row.Name = StreamName(v.run, g.process, g.stream)
		case byProcess:
			row.Name = ProcessName(v.run, g.process)
		case byDevice:
			row.Name = CardName(v.run, g.card)
		}
		rows = append(rows, row)
	}
	return rows, err
}
