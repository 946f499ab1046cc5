# Secrets come from infra/.env, which git ignores; docs/clusters.md shows how to make it.
# Ports are published on loopback only.
name: spotting

x-s3: &s3
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?set it in infra/.env}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it in infra/.env}
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

# `bucket` builds it, and every other user of it starts later.
x-image: &image
  image: spotting:cpu
  pull_policy: never

x-build: &build
  context: ..
  dockerfile: infra/Dockerfile

x-ray: &ray
  <<: *image
  init: true
  restart: unless-stopped
  shm_size: 4g
  environment:
    <<: *s3
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it in infra/.env}
    SPOT_API_TOKEN: ${SPOT_API_TOKEN:?set it in infra/.env}
    SPOT_STORAGE: s3://spotting
    MLFLOW_TRACKING_URI: http://mlflow:5000

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    # Only the S3 gateway, which asks for keys, listens beyond the container's own loopback.
    command: server -dir=/data -ip=127.0.0.1 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0 -volume.max=0 -master.volumeSizeLimitMB=1024
    restart: unless-stopped
    environment: *s3
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 3s
      retries: 40

  bucket:
    <<: *image
    build: *build
    command:
      - python
      - -c
      - import s3fs; s3 = s3fs.S3FileSystem(); s3.exists("spotting") or s3.mkdir("spotting")
    environment: *s3
    depends_on:
      s3: { condition: service_healthy }

  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, mlflow]
      interval: 3s
      retries: 40

  mlflow:
    <<: *image
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
      - --backend-store-uri=postgresql+psycopg2://mlflow@postgres/mlflow
      - --artifacts-destination=s3://spotting/mlflow
    restart: unless-stopped
    environment:
      <<: *s3
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env}
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: { condition: service_healthy }
      bucket: { condition: service_completed_successfully }

  head:
    <<: *ray
    command: ray start --head --block --num-cpus=0 --dashboard-host=0.0.0.0
    ports: ["127.0.0.1:8265:8265", "127.0.0.1:8000:8000"]
    depends_on: [mlflow]

  worker:
    <<: *ray
    command: ray start --block --address=head:6379
    cpus: ${WORKER_CPUS:-2}
    deploy:
      replicas: 2
    depends_on: [head]

  # docker compose --profile gpu up. The host needs NVIDIA's container toolkit.
  gpu-worker:
    <<: *ray
    profiles: [gpu]
    image: spotting:cuda
    build:
      <<: *build
      args: { TORCH: cu130 }
    command: ray start --block --address=head:6379
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]
    depends_on: [head]

volumes:
  s3:
  postgres:
