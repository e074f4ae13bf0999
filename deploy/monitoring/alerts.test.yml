rule_files: [alerts.yml]
tests:
  - name: All is well, though an API process reports zeros and the oplog cannot be read
    interval: 1m
    input_series:
      - { series: 'sakia_storage_up{instance="sync"}', values: 1+0x90 }
      - { series: 'sakia_replication_healthy{instance="sync"}', values: 1+0x90 }
      - { series: 'sakia_checkpoint_held_seconds{instance="sync",cause="due"}', values: 1+0x90 }
      - { series: 'powersync_replication_lag_seconds{instance="sync"}', values: 1+0x90 }
      - { series: 'sakia_oplog_window_seconds{instance="sync"}', values: -1+0x90 }
      - { series: 'sakia_skipped_documents{instance="sync"}', values: 0+0x90 }
      - { series: 'sakia_storage_up{instance="api"}', values: 0+0x90 }
      - { series: 'sakia_replication_healthy{instance="api"}', values: 0+0x90 }
      - { series: 'sakia_oplog_window_seconds{instance="api"}', values: 0+0x90 }
    alert_rule_test:
      - { alertname: SakiaNoReplicator, eval_time: 80m }
      - { alertname: SakiaReplicationStalled, eval_time: 80m }
      - { alertname: SakiaCheckpointHeld, eval_time: 80m }
      - { alertname: SakiaReplicationLag, eval_time: 80m }
      - { alertname: SakiaOplogWindowShort, eval_time: 80m }
      - { alertname: SakiaSkippedDocuments, eval_time: 80m }

  - name: Only an API process is left
    interval: 1m
    input_series:
      - { series: 'sakia_storage_up{instance="api"}', values: 0+0x10 }
    alert_rule_test:
      - alertname: SakiaNoReplicator
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: 'No replicating process can be scraped and reach Postgres'
              description: Devices get no new data. Check that a `sync` or `unified` process runs, and read its log.

  - name: Everything else is wrong
    interval: 1m
    input_series:
      - { series: 'sakia_storage_up{instance="sync"}', values: 1+0x90 }
      - { series: 'sakia_replication_healthy{instance="sync"}', values: 0+0x90 }
      - { series: 'sakia_checkpoint_held_seconds{instance="sync",cause="snapshot"}', values: 120+0x90 }
      - { series: 'sakia_checkpoint_held_seconds{instance="sync",cause="due"}', values: 0+0x90 }
      - { series: 'powersync_replication_lag_seconds{instance="sync"}', values: 120+0x90 }
      - { series: 'sakia_oplog_window_seconds{instance="sync"}', values: 600+0x90 }
      - { series: 'sakia_skipped_documents{instance="sync"}', values: 3+0x90 }
    alert_rule_test:
      - alertname: SakiaReplicationStalled
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: 'Writes to MongoDB do not reach devices'
              description: Run `sakia status`, which says why. This also fires while a long first snapshot runs.
      - alertname: SakiaCheckpointHeld
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, cause: snapshot }
            exp_annotations:
              summary: 'No checkpoint for 2m 0s, with the cause snapshot'
              description: Devices keep their last checkpoint. Run `sakia status` to see the progress.
      - alertname: SakiaReplicationLag
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: 'What devices can see is 2m 0s old'
              description: The dashboard's time per stage shows whether MongoDB, the rules or Postgres is the bottleneck.
      - alertname: SakiaOplogWindowShort
        eval_time: 80m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: 'The oplog reaches back only 10m 0s behind the stored position'
              description: A longer stop would cost a fresh snapshot. Give MongoDB a larger oplog.
      - alertname: SakiaSkippedDocuments
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: 'Documents that cannot be synced: 3'
              description: Devices do not have them. `sakia status` lists each with its problem.

  - name: A read replica stays behind
    interval: 1m
    input_series:
      - { series: 'sakia_replica_bypassed_seconds{instance="api",cause="behind"}', values: 0+60x10 }
      - { series: 'sakia_replica_bypassed_seconds{instance="api",cause="promoted"}', values: 0+0x10 }
    alert_rule_test:
      - { alertname: SakiaReplicaBypassed, eval_time: 4m }
      - alertname: SakiaReplicaBypassed
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: warning, cause: behind }
            exp_annotations:
              summary: 'The read replica is bypassed, with the cause behind'
              description: Devices are served from the primary, which bears that load. `sakia status` has the cure.

  - name: A verification finds differences, and a later one repairs them
    interval: 1m
    input_series:
      - { series: 'sakia_storage_up{instance="sync"}', values: 1+0x10 }
      - { series: 'sakia_verification_differences{instance="sync"}', values: 0 0 0 4 4 4 0 0 0 }
    alert_rule_test:
      - { alertname: SakiaVerificationDiffers, eval_time: 2m }
      - alertname: SakiaVerificationDiffers
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: 'Differences that the last verification has left: 4'
              description: Devices have wrong rows. `sakia status --json` lists them, and `sakia verify --repair` mends them.
      - { alertname: SakiaVerificationDiffers, eval_time: 7m }

  - name: One upload among many is refused
    interval: 1m
    input_series:
      - { series: 'sakia_upload_transactions_total{outcome="applied"}', values: 0+100x40 }
      - { series: 'sakia_upload_transactions_total{outcome="refused"}', values: 0+0x9 1+0x30 }
    alert_rule_test:
      - { alertname: SakiaUploadsRefused, eval_time: 8m }
      - alertname: SakiaUploadsRefused
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Edits from devices were refused in the last 15 minutes
              description: They are kept for 30 days. `sakia uploads list` says why, and `sakia uploads replay` applies them again.
      - { alertname: SakiaUploadsRefused, eval_time: 35m }
