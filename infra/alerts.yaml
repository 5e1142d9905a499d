# Prometheus rules for `quorabust serve`. They expect its scrape job to be named quorabust.
groups:
  - name: quorabust
    rules:
      - alert: QuorabustDown
        expr: up{job="quorabust"} == 0 or absent(up{job="quorabust"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No server answers, so none of the other rules can fire.

      - alert: QuorabustNothingLive
        expr: quorabust_version == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has no version to serve."

      - alert: QuorabustDegraded
        expr: quorabust_degraded == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} may miss a rollback, or can't log. See its /ready."

      - alert: QuorabustStale
        expr: quorabust_stale == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The calibration at {{ $labels.instance }} is stale. Run: quorabust status"

      - alert: QuorabustFlowProblem
        expr: quorabust_flow_problem == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.flow }}: {{ $labels.state }}. Run: quorabust status"

      # For a nightly run. Unlike the rule above, it needs no schedule to have been seen.
      - alert: QuorabustNoRecentRun
        expr: quorabust_last_good_run_age_seconds > 50 * 3600
        labels: { severity: critical }
        annotations:
          summary: "No retraining has ended well for {{ $value | humanizeDuration }}."

      - alert: QuorabustNeedsPerson
        expr: quorabust_needs_person == 1
        for: 24h
        labels: { severity: warning }
        annotations:
          summary: "Something has waited a day for a person. Run: quorabust status"

      - alert: QuorabustDecisionsLost
        expr: delta(quorabust_unlogged_requests[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has served decisions that are not in its log."
