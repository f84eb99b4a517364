package serve

import (
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// health is the outcome of the latest scan of the folder.
type health struct {
	at  time.Time
	err error
}

// webServer has only routes that read.
func (s *server) webServer() *http.Server {
	registry := s.counters.registry
	registry.MustRegister(scrape{s}, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	complaints := slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn)

	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog: complaints, ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 8,
	}))
	routes.HandleFunc("GET /healthz", s.answerHealth)
	routes.Handle("GET /{$}", http.RedirectHandler("metrics", http.StatusFound))
	return &http.Server{
		Handler: routes, ErrorLog: complaints, MaxHeaderBytes: 16 << 10,
		ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute,
	}
}

// answerHealth says whether a new job would be adopted. A bad policy or a full store is for an alert
// instead, since a restart mends neither.
func (s *server) answerHealth(w http.ResponseWriter, _ *http.Request) {
	const stuck = 30 * time.Second
	switch latest := s.health.Load(); {
	case latest.err != nil:
		http.Error(w, latest.err.Error(), http.StatusServiceUnavailable)
	case time.Since(latest.at) > stuck:
		http.Error(w, "the folder has not been read for over "+stuck.String(), http.StatusServiceUnavailable)
	default:
		_, _ = fmt.Fprintln(w, "ok")
	}
}
