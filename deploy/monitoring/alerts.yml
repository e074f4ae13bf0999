# Prometheus alert rules for one deployment of sakia. If a Prometheus scrapes several, load a copy for each and add its
# label to the selectors. `promtool test rules alerts.test.yml` checks them.
#
# Only processes that replicate or stand by read the gauges of storage, and `sakia_storage_up` is 1 where they could.
groups:
  - name: sakia
    rules:
      - alert: SakiaNoReplicator
        expr: absent(sakia_storage_up == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replicating process can be scraped and reach Postgres
          description: Devices get no new data. Check that a `sync` or `unified` process runs, and read its log.

      - alert: SakiaReplicationStalled
        expr: max(sakia_replication_healthy and sakia_storage_up == 1) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Writes to MongoDB do not reach devices
          description: Run `sakia status`, which says why. This also fires while a long first snapshot runs.

      - alert: SakiaCheckpointHeld
        expr: max by (cause) (sakia_checkpoint_held_seconds and ignoring (cause) sakia_storage_up == 1) > 60
        labels: { severity: warning }
        annotations:
          summary: 'No checkpoint for {{ $value | humanizeDuration }}, with the cause {{ $labels.cause }}'
          description: Devices keep their last checkpoint. Run `sakia status` to see the progress.

      - alert: SakiaReplicationLag
        expr: max(powersync_replication_lag_seconds and sakia_storage_up == 1) > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'What devices can see is {{ $value | humanizeDuration }} old'
          description: The dashboard's time per stage shows whether MongoDB, the rules or Postgres is the bottleneck.

      # The gauge is -1 if the oplog cannot be read, and 0 in a process that only serves clients.
      - alert: SakiaOplogWindowShort
        expr: min(sakia_oplog_window_seconds >= 0 and sakia_storage_up == 1) < 3600
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: 'The oplog reaches back only {{ $value | humanizeDuration }} behind the stored position'
          description: A longer stop would cost a fresh snapshot. Give MongoDB a larger oplog.

      - alert: SakiaReplicaBypassed
        expr: max by (cause) (sakia_replica_bypassed_seconds) > 300
        labels: { severity: warning }
        annotations:
          summary: 'The read replica is bypassed, with the cause {{ $labels.cause }}'
          description: Devices are served from the primary, which bears that load. `sakia status` has the cure.

      - alert: SakiaSkippedDocuments
        expr: max(sakia_skipped_documents and sakia_storage_up == 1) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'Documents that cannot be synced: {{ $value }}'
          description: Devices do not have them. `sakia status` lists each with its problem.

      - alert: SakiaVerificationDiffers
        expr: max(sakia_verification_differences and sakia_storage_up == 1) > 0
        labels: { severity: critical }
        annotations:
          summary: 'Differences that the last verification has left: {{ $value }}'
          description: Devices have wrong rows. `sakia status --json` lists them, and `sakia verify --repair` mends them.

      # This counter starts at zero, unlike the one by rule, whose first refusal `increase` would miss.
      - alert: SakiaUploadsRefused
        expr: sum(increase(sakia_upload_transactions_total{outcome=~"refused|partly_applied"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Edits from devices were refused in the last 15 minutes
          description: They are kept for 30 days. `sakia uploads list` says why, and `sakia uploads replay` applies them again.
