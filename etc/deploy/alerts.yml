# Prometheus alert rules for one moorage, whose daemons are scraped as the job "moorage".
# Every daemon reports the whole cloud's gauges, hence `max`.
groups:
  - name: moorage
    rules:
      - alert: MoorageHasNoLeader
        expr: absent(moorage_leader == 1)
        for: 1m
        labels: {severity: page}
        annotations:
          summary: No daemon leads, so nothing fails over and no queued work runs.

      - alert: MoorageDaemonDown
        expr: up{job="moorage"} == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      # The cells and the shadow have rules of their own, below.
      - alert: MoorageUnhealthy
        expr: max by (part) (moorage_healthy{part!~"cells|shadow"}) == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "The {{ $labels.part }} fails for every daemon. /healthcheck says why."

      - alert: MoorageDaemonUnhealthy
        expr: moorage_healthy{part!~"cells|shadow"} == 0 and on (part) max by (part) (moorage_healthy) == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The {{ $labels.part }} fails for {{ $labels.instance }}. Its /healthcheck says why."

      # While it lasts no agent is declared dead, so the alerts about dead agents stay quiet.
      - alert: MoorageHeartbeatsInDoubt
        expr: max(moorage_heartbeats_in_doubt) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Silence does not count, so nothing fails over. `moorage status` says why.

      - alert: MoorageFailoverBlocked
        expr: max by (reason) (moorage_failover_blocked) > 0
        for: 30s
        labels: {severity: page}
        annotations:
          summary: "Failover cannot act: {{ $labels.reason }}. `moorage status` says more."

      - alert: MoorageFailoverHeld
        expr: max(moorage_held_failovers) > 0
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "Dead L3 agents that still have routers: {{ $value }}. See `moorage failover status`."

      - alert: MoorageAgentDead
        expr: max by (agent_type) (moorage_dead_agents) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Dead agents of type {{ $labels.agent_type }}: {{ $value }}. See `moorage agent list`."

      - alert: MoorageMoveFailing
        expr: max(moorage_queue_failing_tasks{queue="move"}) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: A move keeps failing, and its router or instance may be down. See `moorage status`.

      - alert: MoorageTasksFailing
        expr: max by (queue) (moorage_queue_failing_tasks) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Tasks of {{ $labels.queue }} keep failing. See `moorage queue list`."

      - alert: MoorageOutboxLagging
        expr: max(moorage_outbox_lag_seconds) > 60
        for: 1m
        labels: {severity: page}
        annotations:
          summary: Notifications and casts to agents are not leaving for the broker.

      - alert: MoorageNotificationsUnread
        expr: max by (queue) (moorage_notification_backlog) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.queue }} is full. Without a listener, new events skip it."

      - alert: MoorageWrongDatabase
        expr: max(moorage_foreign_agents) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: L3 agents run routers that this database does not know. See `moorage status`.

      - alert: MoorageRefusingInstances
        expr: sum by (filter) (increase(moorage_placement_refusals_total[15m])) > 10
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.filter }} leaves requests without a host. See `moorage capacity`."

      - alert: MoorageMoveStuck
        expr: max(moorage_oldest_move_seconds) > 3600
        labels: {severity: ticket}
        annotations:
          summary: An instance has held two hosts for an hour. See `moorage status`.

      - alert: MoorageEvacuationBlocked
        expr: max by (reason) (moorage_evacuation_blocked) > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "A dead host keeps its instances: {{ $labels.reason }}. See `moorage failover status`."

      - alert: MoorageEvacuationSlow
        expr: max(moorage_dead_hosts) > 0 unless max(moorage_evacuation_blocked) > 0
        for: 15m
        labels: {severity: page}
        annotations:
          summary: The instances of a dead host are still being rebuilt. See `moorage status`.

      - alert: MooragePlanStalled
        expr: max(moorage_stalled_plans) > 0
        labels: {severity: ticket}
        annotations:
          summary: Nothing in a plan has moved for an hour. See `moorage plan list`.

      - alert: MoorageDrainUnfinished
        expr: max(moorage_unfinished_drains) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Drained hosts that still have instances: {{ $value }}. See `moorage status`."

      - alert: MoorageNovaCellDown
        expr: max by (cell) (moorage_nova_cell_down unless moorage_nova_cell_disabled > 0) > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "A daemon cannot read the cell {{ $labels.cell }}, and so uses none of its hosts."

      - alert: MoorageNovaCellHasNoHosts
        expr: >-
          max by (cell) (moorage_nova_cell_hosts_up) == 0
          and max by (cell) (moorage_nova_cell_hosts) > 0
          unless max by (cell) (moorage_nova_cell_down + moorage_nova_cell_disabled) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "No host of the cell {{ $labels.cell }} takes servers. `moorage host list` says why."

      # After a start, the cache takes about 10 s for each 1,000 providers.
      - alert: MooragePlacementCacheStale
        expr: moorage_nova_placement_stale > 0
        for: 8m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} cannot keep up with Placement, so its requests are slow."

      - alert: MoorageShadowDisagrees
        expr: min(moorage_healthy{part="shadow"}) == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: The shadow often decides otherwise than Nova. See `moorage shadow report`.

      - alert: MoorageSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(moorage_request_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: One request in a hundred takes over a second.
