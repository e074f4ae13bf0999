# sakia's config. Commands find it by this name; elsewhere, pass -c FILE.
# A value marked !env comes from the environment, or else from .sakia/secrets.env, which stays out of git.

host: !env PS_HOST # 0.0.0.0 listens on every interface.
port: 8080

# The MongoDB replica set to sync from. The role `read` is enough; uploads need `readWrite`.
replication:
  connections:
    - type: mongodb
      uri: !env PS_SOURCE_URI

# Where sakia keeps what devices download. `sakia dev` runs a private Postgres in its place.
storage:
  type: postgresql
  uri: !env PS_STORAGE_URI
  sslmode: !env PS_STORAGE_SSLMODE # verify-full, for a server that is reached over a network.

# Deployed at each start. Remove this block to deploy with `sakia rules deploy` instead.
sync_config:
  path: sync.yaml

# Whose tokens devices may sign in with.
client_auth:
  audience: [sakia]
  jwks:
    keys:
      # For development: `sakia token --sub USER` signs with it. In production, replace it with
      # the public key that `sakia key` prints, or with your identity provider's jwks_uri.
      - { kty: oct, alg: HS256, kid: development, k: !env PS_JWT_KEY }
  # jwks_uri: https://auth.example.com/.well-known/jwks.json

# For the console and the admin routes.
api:
  tokens:
    - !env PS_ADMIN_TOKEN

healthcheck:
  probes:
    use_http: true
