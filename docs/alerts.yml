# Prometheus alert rules for ddlgate. docs/runbook.md has an entry under each alert's name.
# They expect the scrape job to be named "ddlgate".
groups:
  - name: ddlgate-tiers
    rules:
      - alert: DdlgateAbortOwed
        # A delayed replica owes the abort long before it gets to the ALTER.
        expr: >-
          ddlgate_owed_aborts > 0
          unless (ddlgate_delay_seconds > 0 and ignoring (reason) ddlgate_blocked{reason="CONSUMER_BEHIND"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Tier {{ $labels.tier }} of {{ $labels.feed }} has not aborted a dead ALTER, and may hang behind it"

      - alert: DdlgateAgentNeedsPerson
        expr: ddlgate_conditions{needs_person="true",kind!~"SCHEMA_DRIFT|SILENT|STOPPED"} > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ with $labels.tier }}Tier {{ . }}{{ else }}A producer{{ end }} of {{ $labels.feed }} needs a person: {{ $labels.kind }}"

      - alert: DdlgateSchemaDrift
        expr: ddlgate_conditions{kind="SCHEMA_DRIFT"} > 0
        labels: { severity: critical }
        annotations:
          summary: "A table of tier {{ $labels.tier }} of {{ $labels.feed }} differs from the catalog"

      - alert: DdlgateGap
        expr: ddlgate_blocked{reason="GAP"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Tier {{ $labels.tier }} of {{ $labels.feed }} waits at a gap in the feed until an operator skips it"

      - alert: DdlgateTierHeld
        expr: ddlgate_tier_held == 1
        labels: { severity: critical }
        annotations:
          summary: "Tier {{ $labels.tier }} of {{ $labels.feed }} gets nothing until an operator resets it"

      - alert: DdlgateApprovalAwaited
        expr: ddlgate_approvals_awaited > 0
        labels: { severity: warning }
        annotations:
          summary: "Tier {{ $labels.tier }} of {{ $labels.feed }} holds a statement until someone approves"

      - alert: DdlgateTierStuck
        expr: >-
          ddlgate_oldest_wait_seconds - ddlgate_delay_seconds > 600 unless (ddlgate_owed_aborts > 0 or ddlgate_tier_held == 1)
          unless ignoring (reason) ddlgate_blocked{reason=~"APPROVAL_NEEDED|GAP"}
        labels: { severity: critical }
        annotations:
          summary: "The oldest key of tier {{ $labels.tier }} of {{ $labels.feed }} has been pending for {{ $value | humanizeDuration }}"

      - alert: DdlgateTierLagging
        expr: >-
          ddlgate_lag_seconds - ddlgate_delay_seconds > 900
          unless (ddlgate_oldest_wait_seconds > 600 and ddlgate_delay_seconds == 0 or ddlgate_tier_held == 1)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Tier {{ $labels.tier }} of {{ $labels.feed }} is {{ $value | humanizeDuration }} behind, beyond any delay"

      - alert: DdlgateStaleKeys
        expr: ddlgate_stale_files > 0 or increase(ddlgate_stale_verdicts_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Tier {{ $labels.tier }} of {{ $labels.feed }} met work that it was already past: a replay, or lost rows"

      - alert: DdlgateConsumerSilent
        expr: ddlgate_silent_consumers > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "A consumer or guard of tier {{ $labels.tier }} of {{ $labels.feed }} has stopped calling"

  - name: ddlgate-feeds
    rules:
      - alert: DdlgateProducerSilent
        expr: ddlgate_silent_producers > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A producer of {{ $labels.feed }} has stopped calling, so no new DDL or crash is known"

      - alert: DdlgateAlterOpenLong
        expr: ddlgate_oldest_open_alter_seconds > 6 * 3600
        labels: { severity: warning }
        annotations:
          summary: "An ALTER of {{ $labels.feed }} has been open for {{ $value | humanizeDuration }}"

      - alert: DdlgateCrashDeferred
        expr: ddlgate_deferred_crashes > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A crash report of {{ $labels.feed }} has no effect yet, since the watermark is below it"

      - alert: DdlgateDdlNotUnderstood
        expr: ddlgate_ddls_not_understood > 0
        labels: { severity: warning }
        annotations:
          summary: "A DDL of {{ $labels.feed }} was not understood, so every table's schema is unknown after it"

      - alert: DdlgateTablesUnknown
        expr: ddlgate_unknown_tables > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The columns of {{ $value }} tables of {{ $labels.feed }} are unknown, so their rows cannot be read"

  - name: ddlgate-server
    rules:
      - alert: DdlgateDown
        expr: up{job="ddlgate"} == 0 or absent(up{job="ddlgate"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The coordinator does not answer; unless it is one node of a cluster, no new work is released"

      - alert: DdlgateQuotaNear
        expr: ddlgate_stored_bytes / ddlgate_quota_bytes > 0.8 unless on (instance) ddlgate_feed_quota_reached == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The coordinator has used {{ $value | humanizePercentage }} of its quota"

      - alert: DdlgateQuotaReached
        expr: ddlgate_feed_quota_reached == 1
        labels: { severity: critical }
        annotations:
          summary: "The coordinator refuses new DDLs of {{ $labels.feed }} for the quota"

      - alert: DdlgateSlowDisk
        expr: histogram_quantile(0.99, rate(ddlgate_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One sync in a hundred takes over {{ $value | humanizeDuration }}"

      - alert: DdlgateSlowCalls
        expr: histogram_quantile(0.99, rate(ddlgate_rpc_seconds_bucket{method=~"CheckKeys|MarkApplied|AdvanceWatermark"}[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One {{ $labels.method }} in a hundred takes over {{ $value | humanizeDuration }}"

      - alert: DdlgateOverloaded
        expr: rate(ddlgate_rpc_refusals_total{reason="OVERLOADED"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The coordinator is shedding {{ $labels.method }} calls"

  - name: ddlgate-cluster
    rules:
      - alert: DdlgateNoLeader
        expr: max(ddlgate_cluster_is_leader) == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "The cluster has no leader, so no new work is released"

      - alert: DdlgateNodeBehind
        expr: >-
          (ddlgate_cluster_node_up == 0 or ddlgate_cluster_lag_entries > 1000)
          and on (instance) ddlgate_cluster_is_leader == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Node {{ $labels.node }} is down or far behind, so the loss of another may stop the cluster"

      - alert: DdlgateManyElections
        expr: max(delta(ddlgate_cluster_term[15m])) > 4
        labels: { severity: warning }
        annotations:
          summary: "The cluster keeps changing its leader"
