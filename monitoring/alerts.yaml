groups:
  - name: keelson-indicators
    rules:
      - record: keelson:api_seconds:p99
        expr: histogram_quantile(0.99, sum by (le, verb, scope) (rate(apiserver_request_sli_duration_seconds_bucket[5m])))
      - record: keelson:api_errors:ratio5m
        expr: (sum(rate(apiserver_request_total{code=~"5.."}[5m])) or vector(0)) / sum(rate(apiserver_request_total[5m]))
      - record: keelson:pod_start_seconds:p99
        expr: histogram_quantile(0.99, sum by (le) (rate(kubelet_pod_start_duration_seconds_bucket[30m])))
  - name: keelson-alerts
    rules:
      - alert: KeelsonProgramDown
        expr: up{job=~"etcd|apiserver|kube-scheduler|kube-controller-manager|kubelet|keelson-.+"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} does not answer. See `keelson cluster status`."
      - alert: KeelsonProgramRestarts
        expr: changes(process_start_time_seconds{job=~"etcd|apiserver|kube-scheduler|kube-controller-manager|kubelet|keelson-.+"}[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} keeps ending. See its journal."
      - alert: KeelsonStoreHasNoLeader
        expr: keelson_store_has_leader == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The member on {{ $labels.instance }} is not in touch with a quorum."
      - alert: KeelsonStoreElectsOften
        expr: increase(keelson_store_leader_changes_total[30m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "The store keeps changing its leader. A disk or a link is too slow."
      - alert: KeelsonStoreSyncsSlowly
        expr: histogram_quantile(0.99, rate(keelson_store_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} delays writes."
      - alert: KeelsonStoreFills
        expr: keelson_store_state_bytes > 6 * 1024 * 1024 * 1024
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The store on {{ $labels.instance }} nears its quota of 8 GiB."
      - alert: KeelsonNoLeader
        expr: sum by (name) (leader_election_master_status) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Nobody holds the Lease {{ $labels.name }}."
      - alert: KeelsonApiFails
        expr: keelson:api_errors:ratio5m > 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Over 1% of API requests fail."
      - alert: KeelsonApiIsSlow
        expr: keelson:api_seconds:p99{scope="resource"} > 1 or keelson:api_seconds:p99 >= 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.verb }} requests miss their objective."
      - alert: KeelsonPodsStartSlowly
        expr: keelson:pod_start_seconds:p99 > 5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Pods miss their objective for starting. Slow pulls and init containers count."
      - alert: KeelsonPodsHaveNoNode
        expr: sum(scheduler_pending_pods{queue="unschedulable"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pods fit on no node. See `keelson why`."
      - alert: KeelsonControllerFails
        expr: rate(controller_reconciles_total{result="error"}[10m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.controller }} controller keeps failing. See its journal."
      - alert: KeelsonEvictionsAreHeld
        expr: keelson_eviction_brake == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Most nodes look lost, so no pod is moved."
      - alert: KeelsonCertificatesEnd
        expr: keelson_certificate_expiration_timestamp_seconds - time() < (keelson_certificate_expiration_timestamp_seconds - keelson_certificate_renewal_timestamp_seconds) * 0.9
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The certificates of {{ $labels.instance }} have not been renewed. See the journal of keelson-keeper."
      - alert: KeelsonAuthorityEnds
        expr: keelson_authority_expiration_timestamp_seconds - time() < 365 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The authority ends within a year. Run `keelson cluster rotate`."
      - alert: KeelsonBackupIsLate
        expr: time() - keelson_backup_due_timestamp_seconds > 600
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} makes no backups. See the journal of keelson-keeper."
