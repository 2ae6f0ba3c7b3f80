apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: mnist # The model's name in every route.
  annotations:
    serving.kserve.io/deploymentMode: Knative # Standard mode ignores canaryTrafficPercent.
spec:
  predictor:
    serviceAccountName: highway-storage
    minReplicas: 1
    maxReplicas: 8
    model:
      modelFormat: { name: highwaynet }
      storageUri: s3://models/mnist/1/ # Without the last slash, it also matches versions 10, 11 and so on.
