# For a Prometheus on a control plane. keelson-keeper writes the files in /etc/keelson/monitoring.
global:
  scrape_interval: 30s
  evaluation_interval: 30s
rule_files: [/usr/share/keelson/alerts.yaml]
scrape_configs:
  - job_name: keelson
    scheme: https
    tls_config:
      ca_file: /etc/keelson/monitoring/ca.crt
      cert_file: /etc/keelson/monitoring/monitoring.pem
      key_file: /etc/keelson/monitoring/monitoring.pem
    file_sd_configs:
      - files: [/etc/keelson/monitoring/targets.json]
