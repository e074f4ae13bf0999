# A replicator, a standby and three API processes behind a proxy:
#   docker compose -f docker-compose.cluster.yml up --wait
name: sakia-cluster

services:
  mongo:
    extends: { file: docker-compose.yml, service: mongo }

  postgres:
    extends: { file: docker-compose.yml, service: postgres }

  # Two equals. The one that holds the lease replicates, and the other takes over when it stops.
  sync:
    extends: { file: docker-compose.yml, service: sakia }
    command: [start, -r, sync]
    ports: !reset []
    deploy:
      replicas: 2

  api:
    extends: { file: docker-compose.yml, service: sakia }
    command: [start, -r, api]
    ports: !reset []
    deploy:
      replicas: 3

  proxy:
    image: nginx:1.28-alpine
    ports:
      - 127.0.0.1:8080:8080
    volumes:
      - ./deploy/nginx.conf:/etc/nginx/nginx.conf:ro
    restart: unless-stopped
    depends_on:
      api: { condition: service_healthy }
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=/dev/null, "http://127.0.0.1:8080/probes/liveness"]
      interval: 5s
      retries: 6

volumes:
  mongo:
  postgres:
