# KServe gives the secret's keys to the container that downloads the model, and not to the server.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: highway-storage
secrets:
  - name: highway-storage
