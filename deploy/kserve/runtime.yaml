# Runs every InferenceService in its namespace whose modelFormat is highwaynet. See docs/kserve.md.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: highwaynet
spec:
  supportedModelFormats: # Not onnx, since a bare ONNX file is no bundle.
    - { name: highwaynet, autoSelect: true }
  protocolVersions: [v1, v2]
  labels: { app.kubernetes.io/name: highwaynet } # On each pod, for the PodMonitor.
  containers:
    - name: kserve-container # KServe mounts the model only in a container of this name.
      image: highwaynet:0.1.0 # Set this to where you have pushed the image.
      args: [serve, /mnt/models, --name, "{{.Name}}"] # KServe fills in the InferenceService's name.
      ports:
        - containerPort: 8000 # Knative refuses the name http, so the probes give the number.
      env:
        - { name: HIGHWAY_PORT, value: "8000" } # Without Knative, a Service named highway would set it.
        - { name: HIGHWAY_WORKERS, value: "2" }
        - { name: HIGHWAY_DRAIN_SECONDS, value: "5" } # With the shutdown timeout, within a pod's default 30 s.
        - name: HIGHWAY_API_KEY
          valueFrom:
            secretKeyRef: { name: highway, key: api-key, optional: true }
      resources:
        requests: { cpu: "2", memory: 4Gi }
        limits: { memory: 8Gi, nvidia.com/gpu: "1" }
      startupProbe:
        httpGet: { path: /v2/health/live, port: 8000 }
        periodSeconds: 2
        failureThreshold: 150
      livenessProbe:
        httpGet: { path: /v2/health/live, port: 8000 }
        timeoutSeconds: 5
      readinessProbe: # KServe's default only opens the port, which a server with no model also passes.
        httpGet: { path: /v2/health/ready, port: 8000 }
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 3
      securityContext: # Here, since by default Knative refuses one for the whole pod.
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: { type: RuntimeDefault }
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: tmp, mountPath: /tmp }
  volumes:
    - name: tmp # Scratch space for libraries.
      emptyDir: { medium: Memory, sizeLimit: 64Mi }
