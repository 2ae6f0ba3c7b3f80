apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# The PodMonitors are left out, so that this works on a cluster without the Prometheus Operator.
resources: [deployment.yaml, service.yaml, autoscaler.yaml, disruption-budget.yaml]
images:
  - { name: highwaynet, newName: highwaynet, newTag: 0.1.0 } # Set newName to where you have pushed the image.
