# promtool test rules dashboards/alerts.test.yml
rule_files:
  - alerts.yml

evaluation_interval: 1m

tests:
  - name: a drop fires unless it was asked for, and clears
    interval: 1m
    input_series:
      - series: topicroute_dropped_total{instance="a", reason="inbox_full"}
        values: 0x10 40x20
      - series: topicroute_dropped_total{instance="a", reason="session_ended"}
        values: 0+100x30
    alert_rule_test:
      - { eval_time: 9m, alertname: TopicrouteDroppingCopies }
      - eval_time: 13m
        alertname: TopicrouteDroppingCopies
        exp_alerts:
          - exp_labels: { instance: a, reason: inbox_full, severity: warning }
            exp_annotations: { summary: "a is dropping copies: inbox_full" }
      - { eval_time: 20m, alertname: TopicrouteDroppingCopies }

  - name: a rise in unmatched publishes fires, and neither a steady share nor a trickle does
    interval: 1m
    input_series:
      - series: topicroute_publishes_total{instance="rising"}
        values: 0+6000x120
      - series: topicroute_unmatched_publishes_total{instance="rising"}
        values: 0+60x90 6600+1200x29
      - series: topicroute_publishes_total{instance="steady"}
        values: 0+6000x120
      - series: topicroute_unmatched_publishes_total{instance="steady"}
        values: 0+3000x120
      - series: topicroute_publishes_total{instance="trickle"}
        values: 0+6x120
      - series: topicroute_unmatched_publishes_total{instance="trickle"}
        values: 0x90 6+6x29
    alert_rule_test:
      - { eval_time: 89m, alertname: TopicrouteUnmatchedPublishesRising }
      - eval_time: 102m
        alertname: TopicrouteUnmatchedPublishesRising
        exp_alerts:
          - exp_labels: { instance: rising, severity: warning }
            exp_annotations: { summary: "20% of publishes on rising reach nobody, which is more than usual" }

  - name: a slow tail fires once it has lasted
    interval: 1m
    input_series:
      - series: topicroute_delivery_latency_seconds_bucket{instance="slow", le="0.1"}
        values: 0+950x20
      - series: topicroute_delivery_latency_seconds_bucket{instance="slow", le="1"}
        values: 0+1000x20
      - series: topicroute_delivery_latency_seconds_bucket{instance="slow", le="+Inf"}
        values: 0+1000x20
      - series: topicroute_delivery_latency_seconds_bucket{instance="fast", le="0.1"}
        values: 0+995x20
      - series: topicroute_delivery_latency_seconds_bucket{instance="fast", le="+Inf"}
        values: 0+1000x20
    alert_rule_test:
      - { eval_time: 8m, alertname: TopicrouteLatencyHigh }
      - eval_time: 15m
        alertname: TopicrouteLatencyHigh
        exp_alerts:
          - exp_labels: { instance: slow, severity: warning }
            exp_annotations: { summary: "Over 1% of copies on slow wait for more than 100 ms" }

  - name: the memory budget fires before it is spent
    interval: 1m
    input_series:
      - series: topicroute_memory_used_bytes{instance="a"}
        values: 700x5 900x5
      - series: topicroute_memory_budget_bytes{instance="a"}
        values: 1000x11
    alert_rule_test:
      - { eval_time: 5m, alertname: TopicrouteMemoryBudgetNearlySpent }
      - eval_time: 8m
        alertname: TopicrouteMemoryBudgetNearlySpent
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: "a uses 90% of its memory budget" }

  - name: a failed journal fires at once, and clears with the restart
    interval: 1m
    input_series:
      - series: topicroute_journal_failed{instance="a"}
        values: 0 1 0
    alert_rule_test:
      - { eval_time: 0m, alertname: TopicrouteJournalFailed }
      - eval_time: 1m
        alertname: TopicrouteJournalFailed
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: "a cannot write its store, and acknowledges nothing" }
      - { eval_time: 2m, alertname: TopicrouteJournalFailed }

  - name: a link that stays down fires, and one that comes straight back does not
    interval: 1m
    input_series:
      - series: topicroute_cluster_link_up{instance="a"}
        values: 1 0 1 1 0 0 0
      - series: topicroute_cluster_dropped_total{instance="a", reason="buffer_full"}
        values: 0 0 0 0 0 70 140
    alert_rule_test:
      - { eval_time: 1m, alertname: TopicrouteClusterLinkDown }
      - { eval_time: 4m, alertname: TopicrouteClusterDroppingMessages }
      - eval_time: 6m
        alertname: TopicrouteClusterLinkDown
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: "a is cut off from the other nodes" }
      - eval_time: 6m
        alertname: TopicrouteClusterDroppingMessages
        exp_alerts:
          - exp_labels: { instance: a, reason: buffer_full, severity: warning }
            exp_annotations: { summary: "a is dropping messages between nodes: buffer_full" }
