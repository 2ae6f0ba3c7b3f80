apiVersion: apps/v1
kind: Deployment
metadata:
  name: highway
spec:
  # The autoscaler owns the number of replicas. A surge would need a spare GPU, so one is replaced at a time.
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
  selector:
    matchLabels: { app: highway }
  template:
    metadata:
      labels: { app: highway }
      annotations: # These cannot carry an API key. With one, scrape with a file from deploy/prometheus.
        prometheus.io/scrape: "true"
        prometheus.io/path: /metrics
        prometheus.io/port: "8000"
    spec:
      enableServiceLinks: false # Or the Service named highway would set HIGHWAY_PORT to tcp://ADDRESS:80.
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 35 # The drain, then the shutdown timeout, and some to spare.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: highway
          image: highwaynet
          ports:
            - { name: http, containerPort: 8000 }
          env:
            - { name: HIGHWAY_WORKERS, value: "2" }
            - { name: HIGHWAY_DRAIN_SECONDS, value: "10" } # For every node to stop routing to this pod.
            - { name: HIGHWAY_SHUTDOWN_TIMEOUT, value: "20" }
            - name: HIGHWAY_API_KEY
              valueFrom:
                secretKeyRef: { name: highway, key: api-key, optional: true }
          resources:
            requests: { cpu: "2", memory: 4Gi }
            limits: { memory: 8Gi, nvidia.com/gpu: 1 }
          startupProbe:
            httpGet: { path: /v2/health/live, port: http }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /v2/health/live, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /v2/health/ready, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: models, mountPath: /models, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: highway-models, readOnly: true }
        - name: tmp # Scratch space for libraries.
          emptyDir: { medium: Memory, sizeLimit: 64Mi }
