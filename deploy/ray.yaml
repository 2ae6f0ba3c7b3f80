# serve deploy deploy/ray.yaml
http_options:
  host: 0.0.0.0
  port: 8000
applications:
  - name: highwaynet
    route_prefix: /
    import_path: highwaynet.service.ray:build
    args: # The folder of models, which every node must have, and any of the server's settings.
      path: /models
      device: cuda
      threads: 1
      access_log: false # Ray keeps its own.
    deployments:
      - name: Highway
        ray_actor_options: { num_cpus: 1, num_gpus: 0.25 }
        autoscaling_config: { min_replicas: 2, max_replicas: 16, target_ongoing_requests: 32 }
