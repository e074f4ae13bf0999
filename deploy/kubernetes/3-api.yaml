# A pod of a new release is not ready until a replicator has migrated the storage, and the old pods serve meanwhile.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sakia-api
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/name: sakia, app.kubernetes.io/component: api }
  template:
    metadata:
      labels: { app.kubernetes.io/name: sakia, app.kubernetes.io/component: api }
    spec:
      automountServiceAccountToken: false
      # sakia forces its own exit 30 s after SIGTERM.
      terminationGracePeriodSeconds: 45
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: sakia, app.kubernetes.io/component: api }
      containers:
        - name: sakia
          image: registry.example.com/sakia:0.1.0 # Build it from the Dockerfile, and push it to your registry.
          args: [start, -r, api]
          env:
            - { name: POWERSYNC_CONFIG_PATH, value: /config/sakia.yaml }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: metrics, containerPort: 9090 }
          # No probe asks /probes/replication, which fails in every pod while MongoDB is down.
          startupProbe:
            httpGet: { path: /probes/startup, port: http }
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: { path: /probes/readiness, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /probes/liveness, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          # Clients reconnect at once, so the pod must have left the Service before it ends their streams.
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: "1", memory: 1536Mi }
            limits: { memory: 1536Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: config, mountPath: /config, readOnly: true }
      volumes:
        - name: config
          projected:
            sources:
              - configMap: { name: sakia }
              - secret:
                  name: sakia
                  items:
                    - { key: source-uri, path: secrets/source-uri }
                    - { key: storage-uri, path: secrets/storage-uri }
                    - { key: admin-token, path: secrets/admin-token }
---
# It has the admin routes too. Let your ingress pass only the clients' routes, as deploy/nginx.conf does.
apiVersion: v1
kind: Service
metadata:
  name: sakia
spec:
  selector: { app.kubernetes.io/name: sakia, app.kubernetes.io/component: api }
  ports:
    - { name: http, port: 8080, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sakia-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: sakia, app.kubernetes.io/component: api }
