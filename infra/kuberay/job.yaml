# One job on a cluster of its own. A retry resumes where the last try stopped.
# The Secret `spotting-env` and the images are described in docs/clusters.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: spotting-score
spec:
  entrypoint: spot score s3://BUCKET/lake s3://BUCKET/results --gpus 0.25
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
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
              resources:
                requests: { cpu: "2", memory: 12Gi }
                limits: { cpu: "2", memory: 12Gi }
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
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
