# Every second suits a load test. A broker in service does well with 15s.
global:
  scrape_interval: 1s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: topicroute-loadgen
    static_configs:
      - targets: ["127.0.0.1:9464"]

  - job_name: topicroute-broker
    static_configs:
      - targets: ["127.0.0.1:9465"]

  # The embedding example, or your own broker.
  - job_name: topicroute-embedded
    static_configs:
      - targets: ["127.0.0.1:9466"]
