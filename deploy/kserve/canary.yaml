# inference-service.yaml with a new version, which gets a tenth of the requests. Apply it once that one is ready.
# The new version is a revision, with pods and GPUs of its own.
# A canaryTrafficPercent of 100 promotes it, and 0 rolls it back, even after a promotion.
# For the next release, change the storageUri, and apply this again.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: mnist
  annotations:
    serving.kserve.io/deploymentMode: Knative # Standard mode would send the new version every request.
spec:
  predictor:
    canaryTrafficPercent: 10
    serviceAccountName: highway-storage
    minReplicas: 1
    maxReplicas: 8
    model:
      modelFormat: { name: highwaynet }
      storageUri: s3://models/mnist/2/
