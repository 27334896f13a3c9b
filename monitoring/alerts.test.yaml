# promtool test rules monitoring/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a slow read alerts, and a list as slow does not
    interval: 1m
    input_series:
      - {series: 'apiserver_request_sli_duration_seconds_bucket{verb="GET",scope="resource",le="1.0"}', values: 0+90x30}
      - {series: 'apiserver_request_sli_duration_seconds_bucket{verb="GET",scope="resource",le="4.0"}', values: 0+100x30}
      - {series: 'apiserver_request_sli_duration_seconds_bucket{verb="GET",scope="resource",le="+Inf"}', values: 0+100x30}
      - {series: 'apiserver_request_sli_duration_seconds_bucket{verb="LIST",scope="cluster",le="1.0"}', values: 0+90x30}
      - {series: 'apiserver_request_sli_duration_seconds_bucket{verb="LIST",scope="cluster",le="4.0"}', values: 0+100x30}
      - {series: 'apiserver_request_sli_duration_seconds_bucket{verb="LIST",scope="cluster",le="+Inf"}', values: 0+100x30}
    promql_expr_test:
      - expr: count by (alertname, verb) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="KeelsonApiIsSlow",verb="GET"}', value: 1}]
  - name: only what is overdue alerts
    interval: 1m
    input_series:
      - {series: 'keelson_backup_due_timestamp_seconds{instance="late"}', values: 60x60}
      - {series: 'keelson_backup_due_timestamp_seconds{instance="well"}', values: 9000x60}
      - {series: 'keelson_certificate_renewal_timestamp_seconds{instance="late"}', values: 60x60}
      - {series: 'keelson_certificate_renewal_timestamp_seconds{instance="well"}', values: 4000x60}
      - {series: 'keelson_certificate_expiration_timestamp_seconds{instance="late"}', values: 8000x60}
      - {series: 'keelson_certificate_expiration_timestamp_seconds{instance="well"}', values: 8000x60}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="KeelsonBackupIsLate",instance="late"}', value: 1}
          - {labels: '{alertname="KeelsonCertificatesEnd",instance="late"}', value: 1}
