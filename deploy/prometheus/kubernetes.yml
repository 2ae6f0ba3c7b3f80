# A job for a Prometheus that runs in the cluster without the operator.
#
# 1. Add it to that Prometheus's scrape_configs, with the Deployment's namespace under `names`.
# 2. Allow Prometheus to list and watch pods in that namespace.
# 3. Create the secret named highway in Prometheus's own namespace too, and mount it at /etc/highway.
#    If the server has no API key, remove `authorization` instead.
scrape_configs:
  - job_name: highway
    metrics_path: /metrics
    authorization:
      credentials_file: /etc/highway/api-key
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
