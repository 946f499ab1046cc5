"""The HTTP service on Ray Serve. `spotting_pipelines.serving.deployment:build` is what a Serve config imports."""
