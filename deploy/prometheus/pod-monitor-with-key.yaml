# For the Prometheus Operator, when the server has an API key.
# The operator skips a PodMonitor whose secret is missing, even one marked optional, so pod-monitor.yaml is for no key.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: highway
spec:
  selector:
    matchLabels: { app: highway }
  podMetricsEndpoints:
    - port: http
      path: /metrics
      authorization:
        credentials: { name: highway, key: api-key }
