apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: highway
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: highway }
  minReplicas: 2
  maxReplicas: 8
  metrics: # Requests are decoded and encoded on the CPU, wherever the model runs.
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 70 }
