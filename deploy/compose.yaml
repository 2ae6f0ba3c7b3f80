# docker compose -f deploy/compose.yaml up
#
# It needs Compose 2.23.1 or later, and reads these variables:
#   MODELS                   The absolute path of the models' folder
#   HIGHWAY_API_KEY          For no key, leave it unset.
#   HIGHWAY_ALLOWED_HOSTS    The server's names, beside localhost and highway
name: highwaynet
services:
  highway:
    build: ..
    image: highwaynet
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["${MODELS:-../models}:/models:ro"]
    environment:
      HIGHWAY_WORKERS: "2"
      HIGHWAY_API_KEY: # Passed on only if it is set. The server refuses an empty key.
      # The server cannot see that its port is only local, so a list turns on its check of the Host header.
      # Prometheus calls it "highway". With a key and no list of yours, * allows any name.
      HIGHWAY_ALLOWED_HOSTS: highway,${HIGHWAY_ALLOWED_HOSTS:-${HIGHWAY_API_KEY:+*}}
    read_only: true
    tmpfs: ["/tmp:size=64m"] # Scratch space for libraries.
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s # The drain, then the shutdown timeout, and some to spare.
    restart: unless-stopped # The server replaces its workers, and exits if none can start.
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"] # It asks for no key, even if the server does.
    volumes: ["./prometheus:/etc/prometheus:ro"]
    configs:
      - { source: api-key, target: /etc/highway/api-key }
    environment:
      HIGHWAY_API_KEY: # Makes a new key recreate the container, which a change to a config's content does not.
    restart: unless-stopped
configs:
  api-key: # Not a secret, whose variable would have to be set. A server with no key ignores the placeholder.
    content: ${HIGHWAY_API_KEY:-none}
