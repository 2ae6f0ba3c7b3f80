global:
  scrape_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: highway
    metrics_path: /metrics
    authorization:
      credentials_file: /etc/highway/api-key # compose.yaml puts it there.
    static_configs:
      - targets: ["highway:8000"]
