# For the Prometheus Operator, when the server has no API key. With one, apply pod-monitor-with-key.yaml instead.
#
# Apply it in the Deployment's namespace.
# Your Prometheus's podMonitorSelector and podMonitorNamespaceSelector must match it.
# By default, kube-prometheus-stack selects by the name of its Helm release:
#   kubectl label podmonitor highway release=RELEASE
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
