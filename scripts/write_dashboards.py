#!/usr/bin/env python3
"""Writes dashboards/*.json. Change a dashboard here, and run this."""

import json

from panels import Json, Panel, buckets, dashboard, percentiles, quantile, rate, selector, sizes, total
from servers import ROOT

LATENCY = "delivery_latency_seconds"
REACHED = f"1 - {rate('unmatched_publishes_total')} / {rate('publishes_total')}"
BUDGET_USED = f"max({selector('memory_used_bytes')} / {selector('memory_budget_bytes')})"
HITS = rate("cache_lookups_total", 'result="hit"')

LOST = rate("dropped_total", 'reason=~"inbox_full|memory_budget|no_member|undeliverable"')
UP, BROKERS_UP = selector("up"), selector("up", 'job="topicroute-broker"')
ROUTERS = f"{UP} and on (job, instance) last_over_time(topicroute_sessions[1d])"
SERVICES = f"{BROKERS_UP} or ({ROUTERS} unless on (job, instance) last_over_time(topicroute_loadgen_publishes_total[1d]))"
FILES_USED = f"{selector('process_open_fds')} / {selector('process_max_fds')}"
ATTACHED = 'session="attached"'

INSTANCES = [
    Panel("Instances up", "Routers that answered the last scrape.", "short",
          {"up": f"sum({ROUTERS}) or vector(0)"}, "stat", alarm=1, is_more_better=True),
    Panel("Instances down", "Brokers that did not. A load test that has ended is left out.", "short",
          {"down": f"count(({SERVICES}) == 0) or vector(0)"}, "stat", alarm=1),
]


def by_tenant(query: str) -> dict[str, str]:
    return {"{{tenant}}": f"topk(10, {query})"}


ROUTER = {
    "Is it up, is anything being lost, is anybody slow?": [
        *INSTANCES,
        Panel("Lost", "Copies dropped for a reason that nobody asked for. Admin API: /sessions?sort=dropped.", "cps",
              {"lost": LOST}, "stat", alarm=0.001),
        Panel("Refused", "Publishes that were not routed. The log names their clients.", "cps",
              {"refused": rate("refused_publishes_total")}, "stat", alarm=0.001),
        Panel("Unserved groups", "Groups with messages and no worker. Admin API: /groups/unserved.", "short",
              {"groups": total("unserved_groups")}, "stat", alarm=1),
        Panel("Lagging subscribers", "Connected, and not keeping up. Admin API: /sessions?sort=queued&attached=true.", "short",
              {"sessions": total("lagging_sessions")}, "stat", alarm=1),
        Panel("Oldest queue", "The longest that a connected subscriber's first copy has waited. Admin API: /sessions?sort=age.", "s",
              {"age": f"max({selector('oldest_queue_seconds', ATTACHED)})"}, "stat", alarm=10),
        Panel("Memory budget", "The share in use, on the fullest router. Near 100%, copies are shed and publishers wait.",
              "percentunit", {"used": BUDGET_USED}, "stat", alarm=0.8),
    ],
    "At a glance": [
        Panel("Publishes", "Messages routed, to anyone or no one.", "cps", {"publishes": rate("publishes_total")}, "stat"),
        Panel("Deliveries", "Copies that sessions received and settled.", "cps", {"deliveries": rate("deliveries_total")}, "stat"),
        Panel("Reached someone", "The share of publishes that a filter matched. Admin API: /unmatched.", "percentunit",
              {"reached": REACHED}, "stat", alarm=0.75, is_more_better=True),
        Panel("Latency p99", "From publish to receipt. An absent session's wait counts, and a frozen one's does not.", "s",
              {"p99": quantile(0.99, LATENCY)}, "stat"),
        Panel("Slowed publishers", "Those that are waiting for a subscriber, the budget or the disk.", "short",
              {"publishers": total("slowed_publishers")}, "stat"),
        Panel("Contested client ids", "Ids that two devices seem to share. Admin API: /takeovers.", "short",
              {"ids": total("contested_client_ids")}, "stat", alarm=1),
    ],
    "Traffic": [
        Panel("Throughput", "Copies above deliveries means that inboxes are filling, or dropping.", "cps",
              {"publishes": rate("publishes_total"), "copies made": rate("copies_total"), "deliveries": rate("deliveries_total")}),
        Panel("Match rate", "Pairs of a message and a subscription, before a session's are merged.", "cps",
              {"matches": rate("matches_total"), "publishes that matched nothing": rate("unmatched_publishes_total")}),
        Panel("Publishes that reached someone", "A fall means a misspelt topic, or a subscriber that has gone.",
              "percentunit", {"reached": REACHED}),
        Panel("Fan-out", "Copies of one message, from a sample.", "short", sizes("fanout_size")),
        Panel("Published bytes", "Topics and payloads.", "Bps", {"bytes": rate("published_bytes_total")}),
    ],
    "Latency": [
        Panel("Publish to receipt", "From a sample. It includes the wait in an inbox, a detached session's too.", "s",
              percentiles(LATENCY), is_logarithmic=True),
        Panel("Publish to receipt, by bucket", "Two bands mean that some subscribers lag and the rest keep up.", "s",
              {"{{le}}": buckets(LATENCY)}, "heatmap"),
        Panel("Time to match", "For one topic, from a sample. If this is low and latency is high, look at the queues.", "s",
              percentiles("match_duration_seconds"), is_logarithmic=True),
    ],
    "Drops": [
        Panel("Drops by reason", "inbox_full is a stalled or absent subscriber, or QoS 0, and memory_budget is all inboxes together.", "cps",
              {"{{reason}}": rate("dropped_total", by="reason")}),
        Panel("Refused publishes", "Messages that were neither routed nor stored.", "cps",
              {"{{reason}}": rate("refused_publishes_total", by="reason")}),
    ],
    "Backpressure": [
        Panel("Slow clients", "A lagging subscriber makes publishers wait. One that stalls does not, and loses copies.", "short",
              {"lagging subscribers": total("lagging_sessions"), "stalled": total("stalled_sessions"),
               "slowed publishers": total("slowed_publishers")}),
        Panel("Pushback", "How often that begins.", "cps",
              {"publishers asked to wait": rate("backpressured_publishes_total"), "stalls": rate("stalls_total"),
               "disconnects": rate("overflow_disconnects_total")}),
    ],
    "Queues": [
        Panel("Deepest queue", "Of a session with a connection, and of one without. Admin API: /sessions?sort=queued.", "short",
              {"{{session}}": f"max by (session) ({selector('deepest_queue_messages')})"}),
        Panel("Oldest queue", "How long the first copy has waited. Admin API: /sessions?sort=age.", "s",
              {"{{session}}": f"max by (session) ({selector('oldest_queue_seconds')})"}),
        Panel("Queued copies", "In all inboxes, waiting or unacknowledged.", "short", {"copies": total("queued_messages")}),
        Panel("Memory", "What counts against the budget. The rest of it is sessions, subscriptions and buffers.", "bytes",
              {"budget": total("memory_budget_bytes"), "in use": total("memory_used_bytes"), "queues": total("queued_bytes"),
               "retained payloads": total("retained_bytes")}),
        Panel("Depth at receipt", "Copies in an inbox as one is received, from a sample. A frozen subscriber receives none.", "short",
              sizes("inbox_depth")),
    ],
    "Sessions and churn": [
        Panel("Sessions", "A detached session has no connection, and goes on collecting copies.", "short",
              {"all": total("sessions"), "detached": total("detached_sessions")}),
        Panel("Subscriptions", "Plain and shared.", "short", {"subscriptions": total("subscriptions")}),
        Panel("Churn", "A session that ends counts an unsubscribe for each of its filters.", "cps",
              {"subscribes": rate("subscribes_total"), "unsubscribes": rate("unsubscribes_total"),
               "sessions expired": rate("sessions_expired_total"),
               "waits for a writer's lock": rate("trie_contended_locks_total")}),
        Panel("Takeovers", "Connections that took their client id from an open one. Admin API: /takeovers.", "cps",
              {"takeovers": rate("takeovers_total")}),
    ],
    "Shared groups": [
        Panel("Groups", "Each group gets one copy, for one member.", "short",
              {"groups": total("groups"), "members": total("group_members")}),
        Panel("Groups with no worker", "An unserved one gets messages meanwhile. Admin API: /groups/unserved.", "short",
              {"all members absent": total("unattended_groups"), "unserved": total("unserved_groups")}),
        Panel("Hand-backs", "Copies that moved to another member, as when one ends.", "cps",
              {"hand-backs": rate("group_hand_backs_total")}),
    ],
    "Retained messages": [
        Panel("Retained messages", "One for each topic that has one.", "short", {"messages": total("retained_messages")}),
        Panel("Retained memory", "Their topics, payloads and senders' ids.", "bytes", {"bytes": total("retained_bytes")}),
        Panel("Replays and expiry", "Copies made for new subscriptions, and messages that ran out.", "cps",
              {"replays": rate("retained_replays_total"), "expired": rate("retained_expired_total")}),
    ],
    "Store": [
        Panel("Failed journals", "Above zero, nothing is acknowledged until the disk is mended and the process restarted.", "short",
              {"failed": total("journal_failed")}),
        Panel("Commits", "Each is one sync. Few of them beside a large backlog mean a slow disk.", "cps",
              {"commits": rate("journal_commits_total")}),
        Panel("Waiting for the disk", "Publishers are slowed from a 64th of the memory budget.", "bytes",
              {"backlog": total("journal_backlog_bytes")}),
    ],
    "Tenants": [
        Panel("Publishes by tenant", "The ten busiest routers by their label tenant. With no such label there is one line.", "cps",
              by_tenant(rate("publishes_total", by="tenant"))),
        Panel("Drops by tenant", "The ten with the most, for any reason.", "cps", by_tenant(rate("dropped_total", by="tenant"))),
        Panel("Refusals by tenant", "The ten with the most publishes refused.", "cps", by_tenant(rate("refused_publishes_total", by="tenant"))),
        Panel("Budget by tenant", "The ten fullest.", "percentunit", by_tenant(BUDGET_USED.replace("max(", "max by (tenant) ("))),
    ],
    "Trie and cache": [
        Panel("Trie size", "It should follow subscriptions, and never traffic.", "short",
              {"nodes": total("trie_nodes"), "long levels": total("trie_interned_levels")}),
        Panel("Trie memory", "The index of subscriptions, without sessions or inboxes.", "bytes", {"bytes": total("trie_bytes")}),
        Panel("Cache lookups", "A cache that is not paying steps aside, which is a bypass. Router::publish has no cache.", "cps",
              {"{{result}}": rate("cache_lookups_total", by="result")}),
        Panel("Cache hits", "The share of topics that needed no walk of the trie. It is low when topics seldom repeat.",
              "percentunit", {"hits": f"{HITS} / {rate('cache_lookups_total')}"}),
    ],
}

FAULTS = selector("loadgen_faults_total")


def recent(gauge: str, *labels: str) -> str:
    series = selector(gauge, *labels)
    return f"max by (percentile) ((max_over_time({series}[$__interval]) or {series}) and {series})"


LOAD_TEST = {
    "At a glance": [
        Panel("Publishes", "The rate that is achieved.", "cps", {"publishes": rate("loadgen_publishes_total")}, "stat"),
        Panel("Deliveries", "Copies that consumers received.", "cps", {"deliveries": rate("loadgen_deliveries_total")}, "stat"),
        Panel("Latency p99", "From the planned publish to receipt, of every copy in the last second.", "s",
              {"p99": recent("loadgen_latency_seconds", 'percentile="p99"')}, "stat"),
        Panel("Faults", "Duplicated, reordered and stray copies so far. Loss is known only at the end, so it is in the report and seldom here.", "short",
              {"faults": f"sum({FAULTS})"}, "stat", alarm=1),
    ],
    "Pace": [
        Panel("Requested and achieved", "Requested is 0 when the run is flat out.", "cps",
              {"requested": total("loadgen_requested_publishes_per_second"), "achieved": rate("loadgen_publishes_total")}),
        Panel("Matches and deliveries", "They differ by merged copies, drops and replays.", "cps",
              {"matches": rate("loadgen_matches_total"), "deliveries": rate("loadgen_deliveries_total"),
               "publishes that matched nothing": rate("loadgen_unmatched_publishes_total")}),
        Panel("Habits", "What the scenario's restless subscribers do.", "cps",
              {"resubscribes": rate("loadgen_resubscribes_total"), "reconnects": rate("loadgen_reconnects_total"),
               "replays": rate("loadgen_replays_total")}),
    ],
    "Latency": [
        Panel("Planned publish to receipt", "Flat out, it runs from the real publish, and includes queueing.", "s",
              {"{{percentile}}": recent("loadgen_latency_seconds")}, is_logarithmic=True),
        Panel("The generator's own lag", "How late publishes start. It is part of latency, and a flat-out run has none.", "s",
              {"{{percentile}}": recent("loadgen_lag_seconds")}, is_logarithmic=True),
        Panel("Outstanding copies", "Due, and not yet received. A steady rise is overload, or loss.", "short",
              {"copies": total("loadgen_outstanding_copies")}),
    ],
    "Checks": [
        Panel("Faults by kind", "Loss and most mismatches are known only when a phase ends. After the last phase, only the report has them.", "short",
              {"{{kind}}": f"sum by (kind) ({FAULTS})"}),
        Panel("Sampled publishes", "Those whose copies are compared with a naive matcher.", "cps",
              {"checked": rate("loadgen_checked_publishes_total")}),
        Panel("Resident memory", "Of the load generator, with its router unless it loads a broker.", "bytes",
              {"resident": total("loadgen_resident_bytes")}),
    ],
}


def of_brokers(query: str) -> str:
    """Other programs have metrics of their process under the same names."""
    return f"({query}) and on (instance) topicroute_broker_connections"


BROKER = {
    "Is it up?": [
        *INSTANCES,
        Panel("Connected clients", "On all brokers.", "short", {"clients": total("broker_connections")}, "stat"),
        Panel("Open files", "The share of the limit in use, on the fullest broker.", "percentunit",
              {"used": f"max({of_brokers(FILES_USED)})"},
              "stat", alarm=0.8),
    ],
    "Connections": [
        Panel("Connections", "Clients of the reference broker.", "short", {"{{instance}}": selector("broker_connections")}),
        Panel("Connects", "CONNECT packets accepted. A spike is a reconnect storm.", "cps", {"connects": rate("broker_connects_total")}),
        Panel("Disconnects by reason", "All but normal and shutdown are worth a look.", "cps",
              {"{{reason}}": rate("broker_disconnects_total", by="reason")}),
        Panel("Never routed", "Messages that were parked when their connection closed, and wills that were refused.", "cps",
              {"{{reason}}": rate("broker_dropped_total", by="reason")}),
        Panel("Reloads", "Of passwords, rules and certificates. One that failed left the old file in force.", "cps",
              {"{{result}}": rate("broker_reloads_total", by="result")}),
    ],
    "Process": [
        Panel("Processor", "Cores in use.", "short", {"{{instance}}": of_brokers(rate("process_cpu_seconds_total", by="instance"))}),
        Panel("Resident memory", "It should stay under twice the memory budget.", "bytes",
              {"{{instance}}": of_brokers(selector("process_resident_memory_bytes"))}),
        Panel("Virtual memory", "Address space, most of it unused.", "bytes", {"{{instance}}": of_brokers(selector("process_virtual_memory_bytes"))}),
        Panel("Threads", "They do not grow with the clients.", "short", {"{{instance}}": of_brokers(selector("process_threads"))}),
        Panel("Uptime", "A fall is a restart.", "s", {"{{instance}}": of_brokers(f"time() - {selector('process_start_time_seconds')}")}),
        Panel("Versions", "How many brokers run each.", "short", {"{{version}}": f"sum by (version) ({selector('broker_build_info')})"}),
    ],
    "Cluster": [
        Panel("Link and bucket", "The share of nodes that forward through NATS, and that follow the bucket of retained messages.",
              "percentunit", {"link up": f"avg({selector('cluster_link_up')})", "bucket up": f"avg({selector('cluster_bucket_up')})"}),
        Panel("Each node's lag", "How long the oldest message at QoS 1 or 2 has waited for it, as the other nodes see it.", "s",
              {"{{peer}}": f"max by (peer) ({selector('cluster_peer_lag_seconds')})"}),
        Panel("Messages that wait for each node", "Those at QoS 1 and 2 that it has yet to route.", "short",
              {"{{peer}}": f"sum by (peer) ({selector('cluster_peer_lag_messages')})"}),
        Panel("Nodes taken for dead", "1 while any other node has not heard from it within its failure timeout.", "short",
              {"{{peer}}": f"max by (peer) ({selector('cluster_peer_down')})"}),
        Panel("Traffic between nodes", "Received counts every copy from the server, wanted or not.", "cps",
              {"forwarded": rate("cluster_forwarded_total"), "received": rate("cluster_received_total"),
               "passed on for a group": rate("cluster_passed_on_total"), "sessions moved": rate("cluster_sessions_received_total")}),
        Panel("Dropped between nodes", "Messages that other nodes lack, or may lack.", "cps",
              {"{{reason}}": rate("cluster_dropped_total", by="reason")}),
        Panel("Interest", "Filters are widened when their patterns would pass the budget.", "short",
              {"filters": total("cluster_filters"), "patterns": total("cluster_subscriptions"),
               "widened": total("cluster_widened_subscriptions"), "budget": total("cluster_subscription_budget"),
               "groups": total("cluster_groups")}),
        Panel("Surplus", "Copies that a node had no use for. Unmatched ones are the price of widening.", "cps",
              {"{{reason}}": rate("cluster_surplus_total", by="reason")}),
        Panel("Forwarding buffer", "The share in use, on the fullest node. Publishers wait well before 100%.", "percentunit",
              {"used": f"max({selector('cluster_buffered_bytes')} / {selector('cluster_buffer_limit_bytes')})"}),
        Panel("Link trouble", "An error from the server is often a missing permission.", "cps",
              {"links lost": rate("cluster_link_losses_total"), "server errors": rate("cluster_server_errors_total")}),
        Panel("Retained changes waiting", "Those that the bucket is not yet known to have.", "short",
              {"changes": total("cluster_unstored_retained")}),
    ],
}

DASHBOARDS: dict[str, Json] = {
    "router": dashboard("router", "router", "Is routing healthy, and if not, why?", "publishes_total", ROUTER),
    "load-test": dashboard("load-test", "load test", "A run of topicroute-loadgen, as its own clients see it.",
                           "loadgen_publishes_total", LOAD_TEST, step="2s"),
    "broker": dashboard("broker", "broker and cluster", "The reference broker's connections, and any node's link to NATS.",
                        "publishes_total", BROKER),
}

if __name__ == "__main__":
    for name, contents in DASHBOARDS.items():
        (ROOT / "dashboards" / f"{name}.json").write_text(json.dumps(contents, indent=2) + "\n")
