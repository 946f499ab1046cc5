# The HTTP service, inside the Kubernetes cluster only. Callers need the Secret's SPOT_API_TOKEN.
# The Secret `spotting-env` and the images are described in docs/clusters.md.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: spotting-serve
spec:
  serveConfigV2: |
    http_options:
      host: 0.0.0.0
    applications:
      - name: spotting
        route_prefix: /
        import_path: spotting_pipelines.serving.deployment:build
        args:
          model: models:/glass-fast@production
          gpus: 0.25
          threads: 3
          max_replicas: 32
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: { mode: token }
    enableInTreeAutoscaling: true
    autoscalerOptions: { version: v2, idleTimeoutSeconds: 120 }
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: { num-cpus: "0" }
      template:
        spec:
          containers:
            - name: head
              image: spotting:cpu
              envFrom:
                - secretRef: { name: spotting-env }
              ports:
                - { name: gcs-server, containerPort: 6379 }
                - { name: dashboard, containerPort: 8265 }
                - { name: serve, containerPort: 8000 }
              resources:
                requests: { cpu: "2", memory: 12Gi }
                limits: { cpu: "2", memory: 12Gi }
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            tolerations:
              - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
            containers:
              - name: worker
                image: spotting:cuda
                envFrom:
                  - secretRef: { name: spotting-env }
                resources:
                  requests: { cpu: "14", memory: 48Gi, nvidia.com/gpu: "1" }
                  limits: { cpu: "14", memory: 48Gi, nvidia.com/gpu: "1" }
