global:
  scrape_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: highway
    metrics_path: /metrics
    static_configs:
      - targets: ["highway:8000"]
