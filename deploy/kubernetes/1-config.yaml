# docs/deployment.md says how to apply these files. Put in your provider's client_auth from docs/sign-in.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sakia
data:
  # It names no rule file, so a pod that restarts never brings old rules back. Use `sakia rules deploy`.
  sakia.yaml: |
    replication:
      connections:
        - type: mongodb
          uri: !file secrets/source-uri
    storage:
      type: postgresql
      uri: !file secrets/storage-uri
    client_auth:
      jwks_uri: https://auth.example.com/.well-known/jwks.json
      issuer: https://auth.example.com/
      audience: [sakia]
    api:
      tokens:
        - !file secrets/admin-token
    port: 8080
    telemetry:
      prometheus_port: 9090
    healthcheck:
      probes:
        use_http: true
