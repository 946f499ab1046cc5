# From the repository's root:
#   docker build -f infra/Dockerfile -t spotting:cpu .
#   docker build -f infra/Dockerfile -t spotting:cuda --build-arg TORCH=cu130 .
# PyTorch's CUDA wheels hold the CUDA libraries, and NVIDIA's container runtime brings the driver.
FROM python:3.14-slim-bookworm
ARG TORCH=cpu

# KubeRay's probes use wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends fonts-dejavu-core fonts-liberation2 fonts-wqy-zenhei wget \
    && rm -rf /var/lib/apt/lists/*

COPY constraints.txt /tmp/source/
RUN pip install --no-cache-dir --constraint /tmp/source/constraints.txt \
    --index-url "https://download.pytorch.org/whl/${TORCH}" --no-deps torch torchvision
COPY pyproject.toml README.md NOTICE /tmp/source/
COPY spotting /tmp/source/spotting
COPY pipelines /tmp/source/pipelines
COPY jobs /tmp/source/jobs
RUN pip install --no-cache-dir --constraint /tmp/source/constraints.txt "/tmp/source[postgres]" && rm -rf /tmp/source

RUN useradd --create-home --uid 1000 spot
USER 1000
WORKDIR /home/spot
# Without this file, Ray asks cloud metadata services where it runs.
RUN echo "{}" > ray_bootstrap_config.yaml
# With reports off, Ray still reports that they are, unless it has no address to report to.
ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=off \
    MLFLOW_DISABLE_TELEMETRY=true \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["spot", "--help"]
