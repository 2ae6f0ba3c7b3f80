# It follows the pods' CPU use, as a share of their request. It reads neither Prometheus nor the GPU.
#
# Load changes nothing without:
# - metrics-server, or another provider of the resource metrics API. `kubectl top pods` works if there is one.
# - A CPU request on every container in the pod, injected sidecars included.
#
# Pods stay Pending, or cannot start, without:
# - A free GPU, 2 cores and 4 GiB on one node for each pod, or a node autoscaler. Even the minimum takes two GPUs.
# - NVIDIA's device plugin, which offers nvidia.com/gpu.
# - A toleration, if the GPU nodes are tainted and the cluster adds none.
# - A highway-models claim that is ReadOnlyMany or ReadWriteMany, and that every GPU node can reach.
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
        # Lower this if a model fills its GPU before its cores.
        target: { type: Utilization, averageUtilization: 70 }
