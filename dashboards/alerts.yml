groups:
  - name: topicroute
    rules:
      # The other reasons are what a client or the configuration asked for.
      - alert: TopicrouteDroppingCopies
        expr: rate(topicroute_dropped_total{reason=~"inbox_full|memory_budget|no_member|undeliverable"}[5m]) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is dropping copies: {{ $labels.reason }}"

      # Five points above the share of an hour that ended before this began.
      - alert: TopicrouteUnmatchedPublishesRising
        expr: |
          rate(topicroute_unmatched_publishes_total[5m]) / (rate(topicroute_publishes_total[5m]) > 1)
            > 0.05 + rate(topicroute_unmatched_publishes_total[1h] offset 15m) / rate(topicroute_publishes_total[1h] offset 15m)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of publishes on {{ $labels.instance }} reach nobody, which is more than usual"

      - alert: TopicrouteLatencyHigh
        expr: histogram_quantile(0.99, rate(topicroute_delivery_latency_seconds_bucket[5m])) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Over 1% of copies on {{ $labels.instance }} wait for more than 100 ms"

      - alert: TopicrouteMemoryBudgetNearlySpent
        expr: topicroute_memory_used_bytes / topicroute_memory_budget_bytes > 0.8
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory budget"

      - alert: TopicrouteJournalFailed
        expr: topicroute_journal_failed > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot write its store, and acknowledges nothing"

  - name: topicroute-cluster
    rules:
      - alert: TopicrouteClusterLinkDown
        expr: topicroute_cluster_link_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} is cut off from the other nodes"

      - alert: TopicrouteClusterDroppingMessages
        expr: rate(topicroute_cluster_dropped_total[5m]) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is dropping messages between nodes: {{ $labels.reason }}"
