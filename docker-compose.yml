# MongoDB, Postgres and one sakia process:
#   docker compose up --wait
#   docker compose exec sakia sakia token --sub ann
#   docker compose exec sakia cat /config/secrets/admin-token
#
# MongoDB has no login, so every port is published on loopback only.
name: sakia

services:
  mongo:
    # 8.0 does not start on Linux 6.19 to 7.0.13.
    image: ${MONGO_IMAGE:-mongo:7.0}
    command: [mongod, --replSet, rs0, --bind_ip_all, --quiet]
    ports:
      - 127.0.0.1:${MONGO_PORT:-27017}:27017 # From the host: mongodb://127.0.0.1/app?directConnection=true
    volumes:
      - mongo:/data/db
    restart: unless-stopped
    healthcheck:
      # Initiates the replica set the first time, and passes once there is a primary.
      # As one line for a shell, since Podman 4 splits the arguments of a list at their spaces.
      test: >-
        mongosh --quiet --eval "try { rs.status() }
        catch { rs.initiate({ _id: 'rs0', members: [{ _id: 0, host: 'mongo:27017' }] }) };
        quit(db.hello().isWritablePrimary ? 0 : 1)"
      interval: 5s
      timeout: 10s
      retries: 24

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: sakia
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-development}
    volumes:
      - postgres:/var/lib/postgresql
    restart: unless-stopped
    healthcheck:
      # Over TCP, since the server that runs during the first set-up listens on a socket only.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, sakia]
      interval: 2s
      retries: 30

  # Generates the signing key and the admin token at the first start, and exits.
  secrets:
    build: .
    entrypoint: [sh, /secrets.sh]
    environment:
      PS_JWT_KEY: ${PS_JWT_KEY:-}
      PS_ADMIN_TOKEN: ${PS_ADMIN_TOKEN:-}
    volumes:
      - ./deploy/secrets:/secrets.sh:ro
      - secrets:/app # A new volume takes the owner of this folder.
    network_mode: none

  sakia:
    build: .
    command: [start]
    environment:
      POWERSYNC_CONFIG_PATH: /config/sakia.yaml
      PS_PORT: "8080"
      PS_SOURCE_URI: mongodb://mongo:27017/app?replicaSet=rs0
      PS_STORAGE_URI: postgresql://sakia:${POSTGRES_PASSWORD:-development}@postgres:5432/sakia
    ports:
      - 127.0.0.1:${SAKIA_PORT:-8080}:8080
    volumes:
      - ./deploy/sakia.yaml:/config/sakia.yaml:ro
      - ${SYNC_RULES:-./cli/demo/sync.yaml}:/config/sync.yaml:ro
      - secrets:/config/secrets:ro
    read_only: true
    restart: unless-stopped
    depends_on:
      mongo: { condition: service_healthy }
      postgres: { condition: service_healthy }
      secrets: { condition: service_completed_successfully }
    healthcheck:
      test: [CMD, sakia, health]
      interval: 5s
      retries: 6

  # The sample app: docker compose --profile todo up --wait
  todo:
    profiles: [todo]
    build: { context: ., dockerfile: examples/todo/Dockerfile }
    command: [sh, -c, "JWT_KEY=$$(cat /secrets/jwt-key) exec node server/main.ts"]
    init: true
    environment:
      SAKIA_URL: http://127.0.0.1:${SAKIA_PORT:-8080} # As browsers reach it.
      JWT_KEY_ID: development
      JWT_AUDIENCE: sakia
    ports:
      - 127.0.0.1:${TODO_PORT:-3000}:3000
    volumes:
      - secrets:/secrets:ro
    read_only: true
    restart: unless-stopped
    depends_on:
      sakia: { condition: service_healthy }
    healthcheck:
      test: node -e "fetch('http://127.0.0.1:3000').then((reply) => process.exit(reply.ok ? 0:1))"
      interval: 5s
      retries: 6

volumes:
  mongo:
  postgres:
  secrets:
