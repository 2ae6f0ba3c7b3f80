apiVersion: v1
kind: Service
metadata:
  name: highway
spec:
  selector: { app: highway }
  ports:
    - { name: http, port: 80, targetPort: http }
