# serve deploy deploy/ray.yaml
#
# Each replica is the same app, with the same routes. Ray replaces one that is no longer live.
http_options:
  host: 0.0.0.0 # Open to other machines. For an API key, set HIGHWAY_API_KEY on every node.
  port: 8000
applications:
  - name: highwaynet
    route_prefix: /
    import_path: highwaynet.service.ray:build
    args: # The folder of models, which every node must have, and any of the server's settings.
      path: /models
      device: cuda
      threads: 1 # As many as num_cpus.
      access_log: false # Ray keeps its own.
    deployments:
      - name: Highway
        # Four replicas share a card, and each loads every model. Ray does not divide the card's memory.
        ray_actor_options: { num_cpus: 1, num_gpus: 0.25 }
        autoscaling_config: { min_replicas: 2, max_replicas: 16, target_ongoing_requests: 32 }
