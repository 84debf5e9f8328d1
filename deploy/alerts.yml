# Prometheus alert rules. They expect the controller's /metrics to be scraped as the job "xweaver".
groups:
  - name: xweaver
    rules:
      - alert: XWeaverControllerDown
        expr: up{job="xweaver"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The controller does not answer
          description: "The switches go on forwarding, but new hosts and failures are not handled."
      - alert: XWeaverControllerHangs
        expr: xweaver_snapshot_age_seconds > 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The controller's API answers, but its control thread does not
          description: "The switches go on forwarding. See its log, and restart it."
      - alert: XWeaverNoActiveController
        expr: max by (job) (xweaver_active) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Every controller stands by
          description: "`xweaver status` says why; look at etcd first."
      - alert: XWeaverSwitchDisconnected
        expr: xweaver_switches_connected < xweaver_switches
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A switch has lost its OpenFlow session
          description: "`xweaver doctor FABRIC` names it."
      - alert: XWeaverRulesNotInstalled
        expr: xweaver_ready == 0 and xweaver_active == 1 and xweaver_switches_connected == xweaver_switches
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A connected switch does not hold its rules
          description: "`xweaver devices` gives the switch's reason."
      - alert: XWeaverStoreFailing
        expr: xweaver_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Changes cannot be logged, so the optics stay still
          description: "Look for a full disk under the state folder."
      - alert: XWeaverLinkDown
        expr: xweaver_links_down > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A fixed link is down
          description: "Traffic goes round it. `xweaver status` names it."
      - alert: XWeaverOpticalSwitchUnreachable
        expr: xweaver_ocs_unreachable > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: An optical switch does not answer
          description: "Its circuits stay in use while they carry probes. `xweaver status` gives the error."
      - alert: XWeaverOpticalPortFailing
        expr: avg_over_time(xweaver_ports_set_aside[10m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An optical port keeps failing
          description: "`xweaver devices` shows which, and its light levels."
      - alert: XWeaverOpticalAlarm
        expr: xweaver_optical_alarms > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: An optical switch has raised an alarm
          description: "`xweaver devices` gives its text."
      - alert: XWeaverLightFading
        # Against the port's own last day. The floor leaves out ports that are simply dark.
        expr: >-
          max_over_time(xweaver_port_light_dbm{direction="in"}[1d])
          - (xweaver_port_light_dbm{direction="in"} > -30) > 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The light from {{ $labels.port }} has fallen by over 3 dB"
          description: "Clean the connectors, and look for a bent fibre or a failing transceiver."
      - alert: XWeaverLinkErrors
        expr: rate(xweaver_link_errors_total[5m]) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.port }} counts more than one error a second"
          description: "Drain it with `xweaver drain`, and check its cable and transceivers."
      - alert: XWeaverLinkDrops
        expr: rate(xweaver_link_dropped_packets_total[5m]) > 100
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.port }} drops more than 100 packets a second"
          description: "The dashboard shows its load, and the large flows."
      - alert: XWeaverChangingOften
        expr: increase(xweaver_changes_total[1h]) > 600
        labels: {severity: info}
        annotations:
          summary: The optics changed more than 600 times in an hour
          description: "`control.max_moves_per_hour` caps it, if the optical switch wears."
      - alert: XWeaverChangeFailed
        expr: xweaver_last_change_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last change to the optics stopped short
          description: "Traffic stayed on what works. `xweaver changes` says why."
      - alert: XWeaverPlannerDown
        expr: xweaver_worker_up == 0
        for: 6m
        labels: {severity: warning}
        annotations:
          summary: The planner is failing or late
          description: "The plan in force stays. See the controller's log."
      - alert: XWeaverCongested
        expr: avg_over_time(xweaver_busiest_link_load[10m]) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A link has been nearly full for a quarter of an hour
          description: "`xweaver dry-run` says whether other circuits would help."
      - alert: XWeaverUnknownSwitch
        expr: increase(xweaver_unknown_switches_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A switch that the fabric file lacks is trying to connect
          description: "`xweaver devices` lists its datapath id."
      - alert: XWeaverPacketInFlood
        expr: rate(xweaver_packet_ins_over_limit_total[5m]) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Packet-ins are being dropped for coming too fast
          description: "Look for a host that scans, or a loop behind a host port."
      - alert: XWeaverAdviceWaiting
        expr: xweaver_advice_gain > 1.5
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Other circuits would gain over 1.5x
          description: "See `xweaver advice`."
