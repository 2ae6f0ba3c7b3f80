apiVersion: apps/v1
kind: Deployment
metadata:
  name: highway
spec:
  # The autoscaler owns the number of replicas. With `replicas` here, each `kubectl apply` would reset it.
  # A surge would need a spare GPU, so one pod is replaced at a time.
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
  selector:
    matchLabels: { app: highway }
  template:
    metadata:
      labels: { app: highway }
      # These cannot carry an API key, so a job that follows them would get 401 and report the pods as down.
      # With a key, remove them, and scrape with a file from deploy/prometheus.
      annotations:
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
            - name: HIGHWAY_API_KEY # A pod reads it as it starts, so a new key needs `kubectl rollout restart`.
              valueFrom:
                secretKeyRef: { name: highway, key: api-key, optional: true }
          resources:
            requests: { cpu: "2", memory: 4Gi } # A core a worker, so change it with HIGHWAY_WORKERS.
            limits: { memory: 8Gi, nvidia.com/gpu: 1 }
          startupProbe:
            httpGet: { path: /v2/health/live, port: http }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /v2/health/live, port: http }
            timeoutSeconds: 5
          readinessProbe: # It passes once every model can be served, so a rollout stops at a pod that cannot.
            httpGet: { path: /v2/health/ready, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          securityContext:
            readOnlyRootFilesystem: true # A prediction log needs a writable volume, and a file for each pod.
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
