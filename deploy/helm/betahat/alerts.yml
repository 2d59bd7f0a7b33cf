# `increase` cannot see a counter that is born above zero, so the alerts on rare events also look for new series.
groups:
  - name: betahat
    rules:
      - alert: BetahatDown
        expr: absent(up{job="betahat"} == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No betahat server answers.

      - alert: BetahatReplicaDown
        expr: up{job="betahat"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: BetahatInternalErrors
        expr: |
          sum by (instance, method) (
            increase(betahat_calls_total{code=~"INTERNAL|DATA_LOSS"}[10m]) > 0
            or (betahat_calls_total{code=~"INTERNAL|DATA_LOSS"} unless betahat_calls_total offset 10m)
          ) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.method }} failed inside {{ $labels.instance }}. Its log says where."

      - alert: BetahatVersionRefused
        expr: |
          increase(betahat_version_load_failures_total[10m]) > 0
          or (betahat_version_load_failures_total > 0 unless betahat_version_load_failures_total offset 10m)
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refused to load a version ({{ $labels.reason }}). Run betahat verify."

      - alert: BetahatPluginSkipped
        expr: betahat_plugins{state="skipped"} > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} skipped a plugin, so that plugin's versions cannot be served."

      - alert: BetahatStoreStale
        expr: betahat_store_staleness_seconds > 30
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot read its database, so it misses promotions and revoked tokens."

      - alert: BetahatOverloaded
        expr: |
          sum by (instance) (rate(betahat_calls_total{code="RESOURCE_EXHAUSTED"}[5m]))
          / sum by (instance) (rate(betahat_calls_total[5m])) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} turns away over 1% of its calls."

      - alert: BetahatSlowPredictions
        expr: |
          histogram_quantile(0.99, sum by (instance, le) (
            rate(betahat_call_seconds_bucket{method=~"Predict.*|Model.*Infer"}[5m])
          )) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of the predictions on {{ $labels.instance }} take more than 100 ms."

      - alert: BetahatFitsWaiting
        expr: betahat_fits_queued > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Fits have been waiting on {{ $labels.instance }} for half an hour."

      - alert: BetahatFitsLost
        expr: sum by (instance) (increase(betahat_fits_total{code=~"ABORTED|UNAVAILABLE"}[15m])) > 2
        labels: { severity: warning }
        annotations:
          summary: "Fits on {{ $labels.instance }} keep losing their worker or their Dask cluster."

      - alert: BetahatInputsDrifted
        expr: max by (namespace, model, version, input) (betahat_drift) > 0.25
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.input }} has drifted from what {{ $labels.model }}@{{ $labels.version }} was fitted on."

      - alert: BetahatRowsSuspect
        expr: |
          sum by (namespace, model, version, status) (rate(betahat_predicted_rows_total{status!="ok"}[15m]))
          / ignoring (status) group_left
          sum by (namespace, model, version) (rate(betahat_predicted_rows_total[15m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over 10% of the rows sent to {{ $labels.model }}@{{ $labels.version }} are {{ $labels.status }}."
