# For the Prometheus Operator, when the server has an API key. With none, apply pod-monitor.yaml instead.
#
# Apply it in the InferenceService's namespace, where it reads the secret named highway.
# Your Prometheus's podMonitorSelector and podMonitorNamespaceSelector must match it.
# By default, kube-prometheus-stack selects by the name of its Helm release:
#   kubectl label podmonitor highway-kserve release=RELEASE
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: highway-kserve
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: highwaynet }
  podMetricsEndpoints:
    - port: user-port # Knative's name for the server's own port.
      path: /metrics
      relabelings: # Each pod serves its version as the default, so only this label tells a canary apart.
        - sourceLabels: [__meta_kubernetes_pod_label_serving_knative_dev_revision]
          targetLabel: revision
      authorization:
        credentials: { name: highway, key: api-key }
