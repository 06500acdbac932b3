# promtool test rules dashboards/alerts.test.yml
rule_files:
  - alerts.yml

evaluation_interval: 1m

tests:
  - name: a broker that stays down fires, and neither a restart nor a finished load test nor a stranger does
    interval: 1m
    input_series:
      - series: up{job="topicroute-broker", instance="never"}
        values: 0x10
      - series: up{job="topicroute-broker", instance="restarted"}
        values: 1 1 1 0 0 1x5
      - series: up{job="own", instance="killed"}
        values: 1 0x9
      - series: topicroute_sessions{job="own", instance="killed"}
        values: 5 stale
      - series: up{job="own", instance="load"}
        values: 1 0x9
      - series: topicroute_sessions{job="own", instance="load"}
        values: 5 stale
      - series: topicroute_loadgen_publishes_total{job="own", instance="load"}
        values: 5 stale
      - series: up{job="other", instance="stranger"}
        values: 0x10
    alert_rule_test:
      - { eval_time: 1m, alertname: TopicrouteDown }
      - eval_time: 4m
        alertname: TopicrouteDown
        exp_alerts:
          - exp_labels: { job: topicroute-broker, instance: never, severity: critical }
            exp_annotations:
              summary: "never does not answer"
              runbook_url: docs/runbook.md#topicroutedown
          - exp_labels: { job: own, instance: killed, severity: critical }
            exp_annotations:
              summary: "killed does not answer"
              runbook_url: docs/runbook.md#topicroutedown
      - eval_time: 10m
        alertname: TopicrouteDown
        exp_alerts:
          - exp_labels: { job: topicroute-broker, instance: never, severity: critical }
            exp_annotations:
              summary: "never does not answer"
              runbook_url: docs/runbook.md#topicroutedown
          - exp_labels: { job: own, instance: killed, severity: critical }
            exp_annotations:
              summary: "killed does not answer"
              runbook_url: docs/runbook.md#topicroutedown

  - name: a drop fires unless it was asked for or comes of takeovers, and clears
    interval: 1m
    input_series:
      - series: topicroute_dropped_total{instance="a", reason="inbox_full"}
        values: 0x10 40x20
      - series: topicroute_dropped_total{instance="a", reason="session_ended"}
        values: 0+100x30
      - series: topicroute_dropped_total{instance="b", reason="no_member"}
        values: 0x10 40x20
      - series: topicroute_contested_client_ids{instance="b"}
        values: 0x30
      - series: topicroute_dropped_total{instance="twins", reason="no_member"}
        values: 0+9x30
      - series: topicroute_contested_client_ids{instance="twins"}
        values: 1x30
    alert_rule_test:
      - { eval_time: 9m, alertname: TopicrouteDroppingCopies }
      - eval_time: 13m
        alertname: TopicrouteDroppingCopies
        exp_alerts:
          - exp_labels: { instance: a, reason: inbox_full, severity: warning }
            exp_annotations:
              summary: "a is dropping copies: inbox_full"
              runbook_url: docs/runbook.md#topicroutedroppingcopies
          - exp_labels: { instance: b, reason: no_member, severity: warning }
            exp_annotations:
              summary: "b is dropping copies: no_member"
              runbook_url: docs/runbook.md#topicroutedroppingcopies
      - { eval_time: 20m, alertname: TopicrouteDroppingCopies }

  - name: a lagging subscriber, an unserved group and a contested id fire once they have lasted
    interval: 1m
    input_series:
      - series: topicroute_lagging_sessions{instance="a"}
        values: 0 1 1 0 2x6 0
      - series: topicroute_unserved_groups{instance="a"}
        values: 0 1 1 0 2x6 0
      - series: topicroute_contested_client_ids{instance="a"}
        values: 0 1 1 0 2x6 0
    alert_rule_test:
      - { eval_time: 2m, alertname: TopicrouteSubscriberLagging }
      - { eval_time: 2m, alertname: TopicrouteGroupUnserved }
      - { eval_time: 2m, alertname: TopicrouteClientIdContested }
      - eval_time: 8m
        alertname: TopicrouteSubscriberLagging
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: "Subscribers on a that do not keep up: 2"
              runbook_url: docs/runbook.md#topicroutesubscriberlagging
      - eval_time: 8m
        alertname: TopicrouteGroupUnserved
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: "Shared groups on a with messages and no worker: 2"
              runbook_url: docs/runbook.md#topicroutegroupunserved
      - eval_time: 8m
        alertname: TopicrouteClientIdContested
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: "Client ids on a that are taken over again and again: 2"
              runbook_url: docs/runbook.md#topicrouteclientidcontested
      - { eval_time: 11m, alertname: TopicrouteGroupUnserved }

  - name: unmatched publishes fire if they are many or rise, and not if they are few, a trickle or explained
    interval: 1m
    input_series:
      - series: topicroute_publishes_total{instance="half"}
        values: 0+6000x120
      - series: topicroute_unmatched_publishes_total{instance="half"}
        values: 0+3000x120
      - series: topicroute_publishes_total{instance="rising"}
        values: 0+6000x120
      - series: topicroute_unmatched_publishes_total{instance="rising"}
        values: 0+60x90 6600+1200x29
      - series: topicroute_publishes_total{instance="steady"}
        values: 0+6000x120
      - series: topicroute_unmatched_publishes_total{instance="steady"}
        values: 0+600x120
      - series: topicroute_publishes_total{instance="trickle"}
        values: 0+6x120
      - series: topicroute_unmatched_publishes_total{instance="trickle"}
        values: 0+6x120
      - series: topicroute_publishes_total{instance="workers"}
        values: 0+6000x120
      - series: topicroute_unmatched_publishes_total{instance="workers"}
        values: 0+3000x120
      - series: topicroute_unserved_groups{instance="workers"}
        values: 1x120
    alert_rule_test:
      - { eval_time: 3m, alertname: TopicrouteUnmatchedPublishes }
      - eval_time: 8m
        alertname: TopicrouteUnmatchedPublishes
        exp_alerts:
          - exp_labels: { instance: half, severity: warning }
            exp_annotations:
              summary: "50% of publishes on half reach nobody"
              runbook_url: docs/runbook.md#topicrouteunmatchedpublishes
      - eval_time: 102m
        alertname: TopicrouteUnmatchedPublishes
        exp_alerts:
          - exp_labels: { instance: half, severity: warning }
            exp_annotations:
              summary: "50% of publishes on half reach nobody"
              runbook_url: docs/runbook.md#topicrouteunmatchedpublishes
          - exp_labels: { instance: rising, severity: warning }
            exp_annotations:
              summary: "20% of publishes on rising reach nobody"
              runbook_url: docs/runbook.md#topicrouteunmatchedpublishes

  - name: refusals that go on fire, and neither one burst nor a shutdown does
    interval: 1m
    input_series:
      - series: topicroute_refused_publishes_total{instance="a", reason="not_authorized"}
        values: 0+1x20
      - series: topicroute_refused_publishes_total{instance="a", reason="over_budget"}
        values: 0 0 500x18
      - series: topicroute_refused_publishes_total{instance="a", reason="shut_down"}
        values: 0+9x20
    alert_rule_test:
      - { eval_time: 4m, alertname: TopicroutePublishesRefused }
      - eval_time: 7m
        alertname: TopicroutePublishesRefused
        exp_alerts:
          - exp_labels: { instance: a, reason: not_authorized, severity: warning }
            exp_annotations:
              summary: "a keeps refusing publishes: not_authorized"
              runbook_url: docs/runbook.md#topicroutepublishesrefused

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
            exp_annotations:
              summary: "a uses 90% of its memory budget"
              runbook_url: docs/runbook.md#topicroutememorybudgetnearlyspent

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
            exp_annotations:
              summary: "a cannot write its store, and acknowledges nothing"
              runbook_url: docs/runbook.md#topicroutejournalfailed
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
            exp_annotations:
              summary: "a is cut off from the other nodes"
              runbook_url: docs/runbook.md#topicrouteclusterlinkdown
      - eval_time: 6m
        alertname: TopicrouteClusterDroppingMessages
        exp_alerts:
          - exp_labels: { instance: a, reason: buffer_full, severity: warning }
            exp_annotations:
              summary: "a is dropping messages between nodes: buffer_full"
              runbook_url: docs/runbook.md#topicrouteclusterdroppingmessages

  - name: a node that stays behind fires, and neither a restart nor a sender that is cut off does
    interval: 1m
    input_series:
      - series: topicroute_cluster_peer_lag_seconds{instance="a", peer="dead"}
        values: 0+60x5
      - series: topicroute_cluster_peer_lag_seconds{instance="a", peer="restarted"}
        values: 0 60 120 0 0 0
      - series: topicroute_cluster_peer_lag_seconds{instance="cut", peer="well"}
        values: 0+60x5
      - series: topicroute_cluster_link_up{instance="cut"}
        values: 0x5
    alert_rule_test:
      - { eval_time: 3m, alertname: TopicrouteClusterNodeLagging }
      - eval_time: 5m
        alertname: TopicrouteClusterNodeLagging
        exp_alerts:
          - exp_labels: { peer: dead, severity: critical }
            exp_annotations:
              summary: "Messages have waited 5m 0s for the node dead"
              runbook_url: docs/runbook.md#topicrouteclusternodelagging

  - name: one gap fires
    interval: 1m
    input_series:
      - series: topicroute_cluster_dropped_total{instance="a", reason="gap"}
        values: 0 0 1 1 1
    alert_rule_test:
      - eval_time: 4m
        alertname: TopicrouteClusterDroppingMessages
        exp_alerts:
          - exp_labels: { instance: a, reason: gap, severity: warning }
            exp_annotations:
              summary: "a is dropping messages between nodes: gap"
              runbook_url: docs/runbook.md#topicrouteclusterdroppingmessages

  - name: a bucket that is down fires, unless the whole link is
    interval: 1m
    input_series:
      - series: topicroute_cluster_link_up{instance="a"}
        values: 1x5
      - series: topicroute_cluster_bucket_up{instance="a"}
        values: 1 0x4
      - series: topicroute_cluster_link_up{instance="b"}
        values: 0x5
      - series: topicroute_cluster_bucket_up{instance="b"}
        values: 0x5
    alert_rule_test:
      - { eval_time: 2m, alertname: TopicrouteClusterBucketDown }
      - eval_time: 4m
        alertname: TopicrouteClusterBucketDown
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: "a cannot keep retained messages in JetStream"
              runbook_url: docs/runbook.md#topicrouteclusterbucketdown
