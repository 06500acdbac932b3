apiVersion: 1

datasources:
  - name: topicroute Prometheus
    uid: topicroute-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      # Rates are over four times this, so set it to your scrape interval.
      timeInterval: 15s
