# Prometheus alert rules for policy servers and trainers. List this file under `rule_files`.
# The targets (99% of requests within 100 ms, 1% failing) are a start: set your own.
groups:
  - name: playfield
    rules:
      - record: revision:playfield_policy_calls:rate5m
        expr: sum by (job, policy, revision) (rate(playfield_policy_calls_total[5m]))
      # Overload is the fleet's fault, and a bad request the caller's. These are the policy's.
      - record: revision:playfield_faults:ratio5m
        expr: |
          sum by (job, policy, revision) (rate(playfield_policy_calls_total{outcome=~"FAILED_PRECONDITION|INTERNAL"}[5m]))
            / revision:playfield_policy_calls:rate5m
      - record: revision:playfield_request_seconds:p99
        expr: histogram_quantile(0.99, sum by (job, policy, revision, le) (rate(playfield_request_seconds_bucket[5m])))
      - record: revision:playfield_policy_share:avg
        expr: |
          sum by (job, policy, revision) (playfield_policy_share)
            / on (job, policy) group_left sum by (job, policy) (playfield_policy_share)

      - alert: PlayfieldDown
        expr: up == 0 and on (job, instance) last_over_time(playfield_build_info[1h])
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} does not answer scrapes" }
      - alert: PlayfieldNoReplicaReady
        expr: max by (job) (last_over_time(playfield_ready[1h])) unless on (job) (playfield_ready == 1)
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "No policy server of {{ $labels.job }} is ready" }
      - alert: PlayfieldCallsFailing
        expr: |
          sum by (job) (rate(playfield_calls_total{outcome=~"UNAVAILABLE|INTERNAL"}[5m]))
            / sum by (job) (rate(playfield_calls_total[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.job }} fail" }
      - alert: PlayfieldSlow
        expr: revision:playfield_request_seconds:p99 > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "1% of requests to {{ $labels.policy }} {{ $labels.revision }} take over {{ $value | humanizeDuration }}"
      - alert: PlayfieldRevisionFailing
        expr: revision:playfield_faults:ratio5m > 0.01
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.policy }} {{ $labels.revision }} fails {{ $value | humanizePercentage }} of its requests"
      - alert: PlayfieldCanarySlower
        expr: |
          (revision:playfield_request_seconds:p99 and revision:playfield_policy_share:avg < 0.5)
            > on (job, policy) group_left
          2 * (revision:playfield_request_seconds:p99 and revision:playfield_policy_share:avg > 0.5)
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Canary {{ $labels.revision }} of {{ $labels.policy }} takes over twice as long" }
      - alert: PlayfieldOverloaded
        expr: |
          sum by (job, reason) (
            rate(playfield_refusals_total{reason=~"queue_full|memory_full|too_many_calls|connection_closed"}[5m])
          ) > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.job }} refuses work: {{ $labels.reason }}" }
      - alert: PlayfieldTokensRefused
        expr: sum by (job) (rate(playfield_refusals_total{reason=~"missing_token|wrong_token"}[5m])) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Callers of {{ $labels.job }} show a wrong token, or none" }
      - alert: PlayfieldSecretStale
        expr: playfield_secret_stale == 1
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} cannot use its new {{ $labels.secret }}; see its log" }
      - alert: PlayfieldCertificateExpiring
        expr: playfield_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "The certificate of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}" }
      - alert: PlayfieldPolicyRefused
        expr: increase(playfield_load_failures_total[15m]) > 0
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} refused a policy file; see its log" }
