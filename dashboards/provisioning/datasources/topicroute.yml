apiVersion: 1

datasources:
  - name: topicroute Prometheus
    uid: topicroute-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      # Rates are over four times this. Keep it at the scrape interval or more.
      timeInterval: 2s
