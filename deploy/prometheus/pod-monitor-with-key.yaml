# For the Prometheus Operator, when the server has an API key.
# The operator skips a PodMonitor whose secret is missing, even one marked optional, so pod-monitor.yaml is for no key.
# Applying one replaces the other.
#
# Apply it in the Deployment's namespace, where it reads the secret named highway.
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
      authorization:
        credentials: { name: highway, key: api-key }
