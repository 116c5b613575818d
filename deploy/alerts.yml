# Example Prometheus alerts. The thresholds are starting points.
groups:
  - name: cordon
    rules:
      - alert: CordonDown
        expr: up{job="cordon"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Cordon does not answer
          description: Read its log, and run `cordon doctor` on its host.

      - alert: CordonEngineDown
        expr: cordon_engine_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.engine }} engine cannot scan
          description: "`cordon health` gives the reason."

      - alert: CordonOnTestSignatures
        expr: cordon_test_signatures == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Real malware is being reported as clean
          description: Set virus.test_signatures to never, and provide the official signatures.

      - alert: CordonSignaturesStale
        expr: cordon_signature_age_seconds > 3 * 86400
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The virus signatures are {{ $value | humanizeDuration }} old
          description: Look for failed updates in the log, or in an external clamd's freshclam log.

      - alert: CordonFeedStale
        expr: time() - cordon_feed_success_time_seconds > 86400 and increase(cordon_feed_failures_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: The feed {{ $labels.feed }} has not been updated for over a day
          description: "`cordon doctor` gives the cause. Its last good files stay in use."

      - alert: CordonSignaturesRejected
        expr: cordon_rejected_signature_files > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} files of signatures or rules do not load"
          description: "`cordon doctor` names each file and line."

      - alert: CordonLateThreat
        expr: increase(cordon_late_threats_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A file was found infected after its scan
          description: "`GET /v1/scans?threat_found=true` lists them. Take down any that were published."

      - alert: CordonCommitsFailing
        expr: increase(cordon_commit_failures_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Writes are not reaching the disk
          description: Check the space and the health of data_dir's disk.

      - alert: CordonDiskLow
        expr: cordon_disk_free_bytes < 5 * 1024 * 1024 * 1024
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize1024 }}B is free on data_dir's disk"
          description: Free some space. Uploads get 503 once it runs out.

      - alert: CordonRefusingWork
        expr: |
          sum without (method, route, status) (
            rate(cordon_http_requests_total{status=~"5..", route=~"/v1/.*"}[5m])
          ) / sum without (method, route, status) (
            rate(cordon_http_requests_total{route=~"/v1/.*"}[5m])
          ) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of API requests get a 5xx"
          description: 502 means an engine is down; 503 means a full disk or a [capacity] limit.

      - alert: CordonScansSlow
        expr: histogram_quantile(0.95, rate(cordon_stage_seconds_bucket{stage="total"}[10m])) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One scan in twenty takes over {{ $value | humanizeDuration }}
          description: See which cordon_queue_depth has grown, and add capacity there.

      - alert: CordonEngineErrors
        expr: increase(cordon_gaps_total{reason=~"engine_unavailable|timeout"}[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: Scans are failing in the {{ $labels.engine }} engine ({{ $labels.reason }})
          description: Search the log for "an engine gave no result".

      - alert: CordonScansLost
        expr: increase(cordon_scan_failures_total{cause!="upload_expired"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A scan ended with the status failed ({{ $labels.cause }})
          description: Search the log for its scan_id, and run `cordon check`.

      - alert: CordonActorPanicked
        expr: increase(cordon_actor_restarts_total{cause="panic"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.kind }} actor panicked and was rebuilt
          description: This is a bug. `cordon actors show ID` and the log have the message.

      - alert: CordonWebhooksFailing
        expr: increase(cordon_webhook_attempts_total{outcome="failed"}[30m]) > 10
        labels: {severity: warning}
        annotations:
          summary: Webhooks are running out of retries
          description: Search the log for "webhook attempted"; each line has the status or the error.

      - alert: CordonForwardsFailing
        expr: increase(cordon_forwards_total{outcome=~"failed|expired"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Clean files have not reached their storage
          description: "`GET /v1/scans?forwarded=false` lists them. Send them again before they expire."

      - alert: CordonBucketBehind
        expr: cordon_bucket_waiting_objects > 0 or time() - cordon_bucket_sweep_time_seconds > 6 * 3600
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Objects in {{ $labels.bucket }} are waiting for their scans
          description: "`cordon actors show bucket-NAME` has the reason, or the progress of a long sweep."

      - alert: CordonCertificateExpiring
        expr: cordon_certificate_expiry_time_seconds - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The certificate expires within two weeks
          description: Renew it. If that has been done, `cordon doctor` says why it was not loaded.
