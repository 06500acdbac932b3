# Each runbook_url is relative to the project's root: put the address of your copy in front.
groups:
  - name: topicroute
    rules:
      # The broker's job, or any other target that had a router in the last day and is no load test.
      - alert: TopicrouteDown
        expr: |
          up{job="topicroute-broker"} == 0 or (
            up == 0
              and on (job, instance) last_over_time(topicroute_sessions[1d])
              unless on (job, instance) last_over_time(topicroute_loadgen_publishes_total[1d])
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          runbook_url: docs/runbook.md#topicroutedown

      # The other reasons are what a client or the configuration asked for. Devices that share an id
      # end each other's sessions, which has an alert of its own.
      - alert: TopicrouteDroppingCopies
        expr: |
          rate(topicroute_dropped_total{reason=~"inbox_full|memory_budget|undeliverable"}[5m]) > 0 or (
            rate(topicroute_dropped_total{reason="no_member"}[5m]) > 0
              unless ignoring (reason) max_over_time(topicroute_contested_client_ids[5m]) > 0
          )
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is dropping copies: {{ $labels.reason }}"
          runbook_url: docs/runbook.md#topicroutedroppingcopies

      - alert: TopicrouteSubscriberLagging
        expr: topicroute_lagging_sessions > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Subscribers on {{ $labels.instance }} that do not keep up: {{ $value }}"
          runbook_url: docs/runbook.md#topicroutesubscriberlagging

      - alert: TopicrouteGroupUnserved
        expr: topicroute_unserved_groups > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "Shared groups on {{ $labels.instance }} with messages and no worker: {{ $value }}"
          runbook_url: docs/runbook.md#topicroutegroupunserved

      - alert: TopicrouteClientIdContested
        expr: topicroute_contested_client_ids > 0
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: "Client ids on {{ $labels.instance }} that are taken over again and again: {{ $value }}"
          runbook_url: docs/runbook.md#topicrouteclientidcontested

      # Over a quarter, or five points above an hour that ended before this began. A group's messages
      # reach nobody once its workers have gone.
      - alert: TopicrouteUnmatchedPublishes
        expr: |
          (
            rate(topicroute_unmatched_publishes_total[3m]) / (rate(topicroute_publishes_total[3m]) > 1) > 0.25
            or
            rate(topicroute_unmatched_publishes_total[3m]) / (rate(topicroute_publishes_total[3m]) > 1)
              > 0.05 + rate(topicroute_unmatched_publishes_total[1h] offset 15m) / rate(topicroute_publishes_total[1h] offset 15m)
          )
            unless max_over_time(topicroute_unserved_groups[3m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of publishes on {{ $labels.instance }} reach nobody"
          runbook_url: docs/runbook.md#topicrouteunmatchedpublishes

      # It outlasts its window, so one refusal does not fire it.
      - alert: TopicroutePublishesRefused
        expr: rate(topicroute_refused_publishes_total{reason!="shut_down"}[3m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} keeps refusing publishes: {{ $labels.reason }}"
          runbook_url: docs/runbook.md#topicroutepublishesrefused

      - alert: TopicrouteMemoryBudgetNearlySpent
        expr: topicroute_memory_used_bytes / topicroute_memory_budget_bytes > 0.8
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory budget"
          runbook_url: docs/runbook.md#topicroutememorybudgetnearlyspent

      - alert: TopicrouteJournalFailed
        expr: topicroute_journal_failed > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot write its store, and acknowledges nothing"
          runbook_url: docs/runbook.md#topicroutejournalfailed

  - name: topicroute-cluster
    rules:
      - alert: TopicrouteClusterLinkDown
        expr: topicroute_cluster_link_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} is cut off from the other nodes"
          runbook_url: docs/runbook.md#topicrouteclusterlinkdown

      - alert: TopicrouteClusterBucketDown
        expr: topicroute_cluster_bucket_up == 0 unless topicroute_cluster_link_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot keep retained messages in JetStream"
          runbook_url: docs/runbook.md#topicrouteclusterbucketdown

      # What waits for a node is lost when it passes the retention, which is an hour by default.
      - alert: TopicrouteClusterNodeLagging
        expr: max by (job, peer) (topicroute_cluster_peer_lag_seconds unless on (job, instance) topicroute_cluster_link_up == 0) > 120
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Messages have waited {{ $value | humanizeDuration }} for the node {{ $labels.peer }}"
          runbook_url: docs/runbook.md#topicrouteclusternodelagging

      - alert: TopicrouteClusterDroppingMessages
        expr: rate(topicroute_cluster_dropped_total[5m]) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is dropping messages between nodes: {{ $labels.reason }}"
          runbook_url: docs/runbook.md#topicrouteclusterdroppingmessages
