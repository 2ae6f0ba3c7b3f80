# A job for a Prometheus that runs in the cluster without the operator. Add it to that Prometheus's scrape_configs.
scrape_configs:
  - job_name: highway
    metrics_path: /metrics
    authorization:
      credentials_file: /etc/highway/api-key # Mount the secret named highway at /etc/highway.
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [default] # The Deployment's namespace. Every pod that matches is sent the key.
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_label_app, __meta_kubernetes_pod_container_port_name]
        regex: highway;http
        action: keep
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: pod
