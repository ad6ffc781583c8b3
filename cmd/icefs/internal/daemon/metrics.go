package daemon

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"regexp"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"icefs/fusefs/vfs"
)

func (d *daemon) startMetricsServer() error {
	if d.options.MetricsAddress == "" {
		return nil
	}
	listener, err := net.Listen("tcp", d.options.MetricsAddress)
	if err != nil {
		return fmt.Errorf("--metrics: %w", err)
	}
	liveHeap := collectors.GoRuntimeMetricsRule{Matcher: regexp.MustCompile(`^/gc/heap/live:bytes$`)}
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { collectMetrics(d.fs.GetStatus(), out) }),
		collectors.NewGoCollector(collectors.WithGoCollectorRuntimeMetrics(liveHeap)),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	d.closers = append(d.closers, server.Close)
	slog.Info("serving metrics", "address", listener.Addr())
	go func() { _ = server.Serve(listener) }() // It returns only when closed.
	return nil
}

func collectMetrics(s vfs.Status, out chan<- prometheus.Metric) {
	const counter, gauge = prometheus.CounterValue, prometheus.GaugeValue
	add := func(kind prometheus.ValueType, name string, value int64, help string) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("icefs_"+name, help, nil, nil), kind, float64(value))
	}
	add(counter, "commits_total", s.Commits, "Inserts, overwrites and deletes committed through files.")
	add(counter, "statements_total", s.Statements, "Statements executed.")
	add(counter, "inserted_rows_total", s.RowsInserted, "Rows committed.")
	add(counter, "inserted_bytes_total", s.BytesInserted, "Bytes of input committed.")
	add(counter, "failures_total", s.Failures, "Requests that failed with a logged cause.")
	add(gauge, "commits_in_flight", s.CommitsInFlight, "Commits and statements that are running.")
	add(gauge, "open_uploads", int64(s.OpenUploads), "Files that are being written into tables.")
	add(gauge, "loaded_tables", int64(s.LoadedTables), "Tables whose metadata is in memory.")
	add(gauge, "cache_bytes", s.CacheBytes, "Size of the cached materialized and remote files.")
	add(gauge, "cache_limit_bytes", s.CacheLimit, "The value of --cache-size.")
	add(gauge, "cache_files", s.CacheFiles, "Number of cached materialized and remote files.")
	add(counter, "cache_hits_total", s.CacheHits, "Cache lookups that found their key.")
	add(counter, "cache_misses_total", s.CacheMisses, "Cache lookups that did not find their key.")
}
