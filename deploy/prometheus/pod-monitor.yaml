# For the Prometheus Operator, when the server has no API key. With one, apply pod-monitor-with-key.yaml instead.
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
