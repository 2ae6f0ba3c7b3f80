# KServe gives the secret's keys to the container that downloads the model, and not to the server.
#
# For an S3 server of your own, annotate the secret with serving.kserve.io/s3-endpoint=HOST:PORT.
# Add serving.kserve.io/s3-usehttps=0 if it has no TLS.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: highway-storage
secrets:
  - name: highway-storage
