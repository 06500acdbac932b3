global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: topicroute-loadgen
    scrape_interval: 1s
    static_configs:
      - targets: ["127.0.0.1:9464"]

  # TopicrouteDown expects this one to be up. Remove it if you run no broker.
  - job_name: topicroute-broker
    static_configs:
      - targets: ["127.0.0.1:9465"]

  # The embedding example, or your own broker.
  - job_name: topicroute-embedded
    static_configs:
      - targets: ["127.0.0.1:9466"]
