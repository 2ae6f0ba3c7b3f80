apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: highway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: highway }
