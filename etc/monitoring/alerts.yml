# Prometheus alert rules, for the jobs and labels in prometheus.yml. The thresholds are starting points.
groups:
  - name: sluice
    rules:
      - alert: SluiceDaemonDown
        expr: up{job="sluice"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The daemon at {{ $labels.instance }} does not answer."

      - alert: SluiceNoLeader
        expr: sum by (cluster) (sluice_controller_leads) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No controller leads {{ $labels.cluster }}. See `sluice controllers`."

      - alert: SluiceAccountingDatabaseDown
        expr: sluice_accounting_database_up == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "dbd at {{ $labels.instance }} cannot read its database."

      - alert: SluiceAccountingBehind
        expr: min_over_time(sluice_undelivered_commits[10m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The controller of {{ $labels.cluster }} keeps records that dbd has not taken."

      - alert: SluiceSchedulerSlow
        expr: histogram_quantile(0.99, sum by (cluster, le) (rate(sluice_scheduling_seconds_bucket[10m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Scheduling on {{ $labels.cluster }} takes {{ $value | humanizeDuration }} at the 99th percentile. See `sdiag`."

      - alert: SluiceLongWait
        expr: sluice_longest_wait_seconds > 86400
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "A job has waited {{ $value | humanizeDuration }} in {{ $labels.partition }}. See `sluice why`."

      - alert: SluiceNodesDown
        expr: sluice_nodes{state="down"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Nodes down on {{ $labels.cluster }}: {{ $value }}. See `sinfo -R`."

      - alert: SluiceNodesDrained
        expr: sluice_nodes{state="drained"} > 0
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "Nodes drained on {{ $labels.cluster }}: {{ $value }}. See `sinfo -R`."

      - alert: SluiceAgentCutOff
        expr: sluice_node_registered == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The agent of {{ $labels.node }} runs, but has no link to its controller."

      - alert: SluiceJobsLostToNodes
        expr: increase(sluice_jobs_ended_total{state="NODE_FAIL"}[1h]) > 2
        labels: { severity: warning }
        annotations:
          summary: "Failing nodes have ended several jobs on {{ $labels.cluster }} in the last hour."

      - alert: SluiceGpusFailed
        expr: sluice_gpus{health="failed"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "GPUs failed on {{ $labels.cluster }}: {{ $value }}. See `sluice gpus`."

      - alert: SluiceGpusWasted
        expr: sluice_wasting_gpus / sum without (health) (sluice_gpus) > 0.1
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "Jobs hold {{ $value | humanizePercentage }} of the GPUs of {{ $labels.cluster }} idle. See `sluice report waste`."

      - alert: SluiceSubmitRulesFailing
        expr: increase(sluice_submit_rule_failures_total[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "job_submit.lua breaks down on {{ $labels.cluster }}, so jobs are refused. See the controller's log."

      - alert: SluiceJobCompletionFailing
        expr: sluice_job_completion_failing == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Elasticsearch does not take the finished jobs of {{ $labels.cluster }}. The controller keeps them."

      - alert: SluiceWebErrors
        expr: rate(sluice_web_responses_total{status="5xx"}[5m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The console at {{ $labels.instance }} answers with server errors."
