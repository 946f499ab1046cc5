# ray job submit --runtime-env infra/runtime-env.yaml -- spot score s3://bucket/lake s3://bucket/results
#
# The nodes' image holds the package. Their environment holds MLFLOW_TRACKING_URI, SPOT_STORAGE and the AWS_* keys.
# Keep secrets out of this file: Ray's dashboard and logs show it.
env_vars:
  PYTHONUNBUFFERED: "1"
  MLFLOW_DISABLE_TELEMETRY: "true"
  HF_HUB_DISABLE_TELEMETRY: "1"
