# promtool test rules alerts.test.yml
# Each alert is quiet at one time, and fires at a later one.
rule_files: [alerts.yml]

tests:
  - name: BetahatDown
    interval: 1m
    input_series:
      - series: up{job="betahat", instance="a"}
        values: 0x20
      - series: up{job="betahat", instance="b"}
        values: 1x9 stale
    alert_rule_test:
      - { alertname: BetahatDown, eval_time: 8m }
      - alertname: BetahatDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No betahat server answers.

  - name: BetahatReplicaDown
    interval: 1m
    input_series:
      - series: up{job="betahat", instance="a"}
        values: 1 0 0 1 0x10
      - series: up{job="other", instance="b"}
        values: 0x20
    alert_rule_test:
      - { alertname: BetahatReplicaDown, eval_time: 7m }
      - alertname: BetahatReplicaDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: betahat, instance: a }
            exp_annotations:
              summary: a cannot be scraped.

  - name: BetahatInternalErrors
    interval: 1m
    input_series:
      - series: betahat_calls_total{instance="a", method="Fit", code="INTERNAL"}
        values: 1x20 2x10
      - series: betahat_calls_total{instance="b", method="Predict", code="DATA_LOSS"}
        values: _x20 1x10
      - series: betahat_calls_total{instance="a", method="Fit", code="INVALID_ARGUMENT"}
        values: 0+9x30
    alert_rule_test:
      - { alertname: BetahatInternalErrors, eval_time: 18m }
      - alertname: BetahatInternalErrors
        eval_time: 23m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, method: Fit }
            exp_annotations:
              summary: Fit failed inside a. Its log says where.
          - exp_labels: { severity: warning, instance: b, method: Predict }
            exp_annotations:
              summary: Predict failed inside b. Its log says where.

  - name: BetahatVersionRefused
    interval: 1m
    input_series:
      - series: betahat_version_load_failures_total{instance="a", reason="DAMAGED"}
        values: 1x20 2x10
      - series: betahat_version_load_failures_total{instance="b", reason="DAMAGED"}
        values: _x20 1x10
    alert_rule_test:
      - { alertname: BetahatVersionRefused, eval_time: 18m }
      - alertname: BetahatVersionRefused
        eval_time: 23m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, reason: DAMAGED }
            exp_annotations:
              summary: a refused to load a version (DAMAGED). Run betahat verify.
          - exp_labels: { severity: critical, instance: b, reason: DAMAGED }
            exp_annotations:
              summary: b refused to load a version (DAMAGED). Run betahat verify.

  - name: BetahatPluginSkipped
    interval: 1m
    input_series:
      - series: betahat_plugins{instance="a", state="skipped"}
        values: 0 0 1 1
      - series: betahat_plugins{instance="a", state="loaded"}
        values: 9x3
    alert_rule_test:
      - { alertname: BetahatPluginSkipped, eval_time: 1m }
      - alertname: BetahatPluginSkipped
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, state: skipped }
            exp_annotations:
              summary: a skipped a plugin, so that plugin's versions cannot be served.

  - name: BetahatStoreStale
    interval: 1m
    input_series:
      - series: betahat_store_staleness_seconds{instance="a"}
        values: 0 40 0 0+60x5
    alert_rule_test:
      - { alertname: BetahatStoreStale, eval_time: 3m }
      - alertname: BetahatStoreStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a cannot read its database, so it misses promotions and revoked tokens.

  - name: BetahatOverloaded
    interval: 1m
    input_series:
      - series: betahat_calls_total{instance="a", code="OK"}
        values: 0+1000x30
      - series: betahat_calls_total{instance="a", code="RESOURCE_EXHAUSTED"}
        values: 0+5x15 100+50x15
    alert_rule_test:
      - { alertname: BetahatOverloaded, eval_time: 15m }
      - alertname: BetahatOverloaded
        eval_time: 28m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a turns away over 1% of its calls.

  - name: BetahatSlowPredictions
    interval: 1m
    input_series:
      - series: betahat_call_seconds_bucket{instance="a", method="Predict", le="0.1"}
        values: 0+100x15 1590+90x20
      - series: betahat_call_seconds_bucket{instance="a", method="Predict", le="0.5"}
        values: 0+100x36
      - series: betahat_call_seconds_bucket{instance="a", method="Predict", le="+Inf"}
        values: 0+100x36
      - series: betahat_call_seconds_bucket{instance="a", method="Fit", le="+Inf"}
        values: 0+100x36
    alert_rule_test:
      - { alertname: BetahatSlowPredictions, eval_time: 15m }
      - alertname: BetahatSlowPredictions
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: Over 1% of the predictions on a take more than 100 ms.

  - name: BetahatFitsWaiting
    interval: 1m
    input_series:
      - series: betahat_fits_queued{instance="a"}
        values: 3x20 0 2x40
    alert_rule_test:
      - { alertname: BetahatFitsWaiting, eval_time: 40m }
      - alertname: BetahatFitsWaiting
        eval_time: 55m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: Fits have been waiting on a for half an hour.

  - name: BetahatFitsLost
    interval: 1m
    input_series:
      - series: betahat_fits_total{instance="a", code="ABORTED"}
        values: 0x5 1x15 2+1x10
      - series: betahat_fits_total{instance="a", code="CANCELLED"}
        values: 0+1x30
    alert_rule_test:
      - { alertname: BetahatFitsLost, eval_time: 15m }
      - alertname: BetahatFitsLost
        eval_time: 28m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: Fits on a keep losing their worker or their Dask cluster.

  - name: BetahatInputsDrifted
    interval: 1m
    input_series:
      - series: betahat_drift{instance="a", model="m", version="2", input="age"}
        values: 0.1x10 0.4x40
      - series: betahat_drift{instance="b", model="m", version="2", input="age"}
        values: 0.1x10 0.3x40
      - series: betahat_drift{instance="a", model="m", version="2", input="dose"}
        values: 0.2x50
    alert_rule_test:
      - { alertname: BetahatInputsDrifted, eval_time: 35m }
      - alertname: BetahatInputsDrifted
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: warning, model: m, version: "2", input: age }
            exp_annotations:
              summary: age has drifted from what m@2 was fitted on.

  - name: BetahatRowsSuspect
    interval: 1m
    input_series:
      - series: betahat_predicted_rows_total{model="m", version="2", status="ok"}
        values: 0+100x60
      - series: betahat_predicted_rows_total{model="m", version="2", status="extrapolated"}
        values: 0+5x60
      - series: betahat_predicted_rows_total{model="m", version="2", status="refused"}
        values: 0x20 0+50x40
    alert_rule_test:
      - { alertname: BetahatRowsSuspect, eval_time: 25m }
      - alertname: BetahatRowsSuspect
        eval_time: 55m
        exp_alerts:
          - exp_labels: { severity: warning, model: m, version: "2", status: refused }
            exp_annotations:
              summary: Over 10% of the rows sent to m@2 are refused.
