# What to add to Prometheus's configuration. The alert CudaguardDown expects this job_name.
rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: cudaguard
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:9481"]
