# Runs every InferenceService in its namespace whose modelFormat is highwaynet. See docs/kserve.md.
# A change here can make a new revision of each model that uses it, so make none during a canary.
#
# To change the defaults, as KServe's and Knative's source and documentation have it:
# - A setting, or the resources: add `env` or `resources` under the InferenceService's `model`.
#   They override those below. KServe's own default of 1 core and 2 GiB does not apply.
# - The CPU: name the cpu image, and replace the limit on nvidia.com/gpu with `cpu: "2"`.
#   With no CPU limit, the workers start a thread for each of the node's cores.
# - An API key, which the probes do not need: before the pods start, run
#   kubectl create secret generic highway --from-literal api-key=SECRET
# - Scaling sooner: set the predictor's `scaleTarget`, in concurrent requests a pod. Knative's default is 100.
# - A nodeSelector or tolerations: Knative refuses them, unless its config-features turns on
#   kubernetes.podspec-nodeselector or kubernetes.podspec-tolerations.
# - No Knative: set the InferenceService's deploymentMode to Standard. That ignores canaryTrafficPercent,
#   and from KServe 0.20 has spec.canary instead. The PodMonitors need Knative's port name and label.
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
