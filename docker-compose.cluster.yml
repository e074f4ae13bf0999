# A replicator, a standby and three API processes behind a proxy:
#   docker compose -f docker-compose.cluster.yml up --wait
name: sakia-cluster

services:
  mongo:
    extends: { file: docker-compose.yml, service: mongo }

  postgres:
    extends: { file: docker-compose.yml, service: postgres }

  secrets:
    extends: { file: docker-compose.yml, service: secrets }

  # Two equals. The one that holds the lease replicates, and the other takes over when it stops.
  sync:
    extends: { file: docker-compose.yml, service: sakia }
    command: [start, -r, sync]
    ports: !reset []
    # Not every version of compose carries this through `extends`.
    depends_on: &order
      mongo: { condition: service_healthy }
      postgres: { condition: service_healthy }
      secrets: { condition: service_completed_successfully }
    deploy:
      replicas: 2

  api:
    extends: { file: docker-compose.yml, service: sakia }
    command: [start, -r, api]
    ports: !reset []
    depends_on: *order
    deploy:
      replicas: 3

  proxy:
    image: nginx:1.28-alpine
    command:
      - sh
      - -c
      - |
        sed -n 's/^nameserver \([0-9.]*\)$$/resolver \1 valid=5s ipv6=off;/p' /etc/resolv.conf | head -n 1 >/tmp/resolver.conf
        exec nginx -g 'daemon off;'
    ports:
      - 127.0.0.1:${SAKIA_PORT:-8080}:8080 # Clients.
      - 127.0.0.1:${ADMIN_PORT:-8081}:8081 # The admin routes and the console.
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
  secrets:
