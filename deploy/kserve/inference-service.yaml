# What a pod serves, by its storageUri:
#   s3://models/mnist/2/    That version. Never overwrite or delete one that a revision uses.
#   s3://models/mnist/      The default version, by pinned.txt if there is one. It downloads every version.
#                           A later change to the bucket reaches only new pods, so replicas may disagree.
#   pvc://CLAIM/mnist/      The default version. It follows new versions and pins, with no rollout.
#                           User 10001 must be able to read the files.
#   oci://IMAGE             The version or the model at /models in that image.
#                           The modelcar container must have the server's user.
#                           KServe's uidModelcar sees to that, but replaces the runtime's securityContext.
#                           A server that starts before the model is linked exits, and is restarted.
#
# S3 has been run with KServe 0.21's downloader on moto's server, and not on AWS.
# pvc:// and oci:// have been run only as links like those that they make, with no volume or modelcar.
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
