# serve deploy infra/serve.yaml
#
# Serve's own default is every interface. To listen there, set `host: 0.0.0.0` and SPOT_API_TOKEN on the nodes.
proxy_location: HeadOnly
http_options:
  host: 127.0.0.1
  port: 8000
applications:
  - name: spotting
    route_prefix: /
    import_path: spotting_pipelines.serving.deployment:build
    args:
      model: glass-fast # or models:/NAME@production
      threads: 2
      max_replicas: 8
