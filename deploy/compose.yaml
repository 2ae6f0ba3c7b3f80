# docker compose -f deploy/compose.yaml up
name: highwaynet
services:
  highway:
    build: ..
    image: highwaynet
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["${MODELS:-../models}:/models:ro"]
    environment:
      HIGHWAY_WORKERS: "2"
    read_only: true
    tmpfs: ["/tmp:size=64m"] # Scratch space for libraries.
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    restart: unless-stopped
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro"]
    restart: unless-stopped
