# The config of both compose files. docs/configuration.md lists every key.
replication:
  connections:
    - type: mongodb
      uri: !env PS_SOURCE_URI

storage:
  type: postgresql
  uri: !env PS_STORAGE_URI
  sslmode: disable # The compose network is private.

port: !env PS_PORT::number

# Remove this block to deploy rules with `sakia rules deploy` instead.
sync_config:
  path: sync.yaml

client_auth:
  audience: [sakia]
  jwks:
    keys:
      - { kty: oct, alg: HS256, kid: development, k: !file secrets/jwt-key }

api:
  tokens:
    - !file secrets/admin-token

healthcheck:
  probes:
    use_http: true
