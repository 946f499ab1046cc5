"""The HTTP service on Ray Serve. `pipelines.serving.deployment:build` is what a Serve config imports."""
