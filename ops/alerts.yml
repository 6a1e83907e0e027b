# Prometheus alert rules for the metrics of safehit/otel. docs/troubleshooting.md has the remedies.
groups:
  - name: safehit
    rules:
      - alert: SafehitServedWrongValues
        expr: sum by (namespace, definition) (increase(safehit_audit_mismatches_total[15m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.definition }} differs from its origin: a write is not invalidated, or the key is incomplete."
      - alert: SafehitInvalidationsUnconfirmed
        expr: safehit_invalidations_pending > 0 and on (instance, namespace) safehit_store_connected == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot confirm invalidations, so other processes may serve old values."
      - alert: SafehitQueueLagging
        expr: max by (namespace, queue) (safehit_queue_lag_seconds) > 10
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Rows have waited over ten seconds in {{ $labels.queue }}."
      - alert: SafehitRowsSetAside
        expr: increase(safehit_queue_set_aside_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} set malformed rows aside; their invalidations did not happen."
      - alert: SafehitLeaseLapsed
        expr: safehit_lease_held == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has no coherence lease, so its reads go to the origin."
      - alert: SafehitServingStaleOnErrors
        expr: >-
          sum by (namespace, definition) (rate(safehit_reads_total{outcome="stale-if-error"}[5m]))
          / sum by (namespace, definition) (rate(safehit_reads_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The origin of {{ $labels.definition }} is failing, and stale values hide it."
      - alert: SafehitOriginSaturated
        expr: safehit_loads{state="queued"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Loads of {{ $labels.definition }} keep queueing."
      - alert: SafehitLoadsTimingOut
        expr: sum by (namespace, definition) (rate(safehit_unknown_outcomes_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Loads of {{ $labels.definition }} keep timing out."
