# A Prometheus on Cordon's host. Copy admin-token and tls/cert.pem from Cordon's data_dir to this
# file's folder, for Prometheus's user alone.
global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: cordon
    scheme: https
    authorization:
      credentials_file: admin-token
    tls_config:
      ca_file: cert.pem
    static_configs:
      - targets: ["127.0.0.1:8443"]
