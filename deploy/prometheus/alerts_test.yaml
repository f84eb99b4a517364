# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a healthy node raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="cudaguard",instance="n"}', values: 1x60}
      - {series: 'cudaguard_policy_valid{instance="n"}', values: 1x60}
      - {series: 'cudaguard_nvml_up{instance="n"}', values: 1x60}
      - {series: 'cudaguard_refusals_total{instance="n"}', values: 4x60}
      - {series: 'cudaguard_lost_events_total{instance="n"}', values: 9x60}
      - {series: 'cudaguard_card_free_bytes{instance="n",card="c"}', values: 10x60}
      - {series: 'cudaguard_card_unguarded_processes{instance="n",card="c"}', values: 0x25 1 1 0x33}
      - {series: 'cudaguard_job_usage_bytes{instance="n",card="c",run="r"}', values: 999x60}
      - {series: 'cudaguard_job_quota_bytes{instance="n",card="c",run="r"}', values: 1000x60}
      - {series: 'cudaguard_job_growth_bytes_per_second{instance="n",card="c",run="r"}', values: 0x20 50x5 0x33}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []

  - name: a leak is timed against the nearer of the quota and the card
    interval: 1m
    input_series:
      - {series: 'cudaguard_card_free_bytes{instance="n",card="c"}', values: 100000x20}
      - {series: 'cudaguard_job_usage_bytes{instance="n",card="c",run="a",name="tight",user="u"}', values: 400x20}
      - {series: 'cudaguard_job_quota_bytes{instance="n",card="c",run="a",name="tight",user="u"}', values: 1000x20}
      - {series: 'cudaguard_job_growth_bytes_per_second{instance="n",card="c",run="a",name="tight",user="u"}', values: 1x20}
      - {series: 'cudaguard_job_usage_bytes{instance="n",card="c",run="b",name="slow",user="u"}', values: 400x20}
      - {series: 'cudaguard_job_growth_bytes_per_second{instance="n",card="c",run="b",name="slow",user="u"}', values: 1x20}
      - {series: 'cudaguard_job_usage_bytes{instance="n",card="c",run="c",name="fast",user="u"}', values: 400x20}
      - {series: 'cudaguard_job_quota_bytes{instance="n",card="c",run="c",name="fast",user="u"}', values: 9000000x20}
      - {series: 'cudaguard_job_growth_bytes_per_second{instance="n",card="c",run="c",name="fast",user="u"}', values: 100x20}
    alert_rule_test:
      - alertname: CudaguardJobWillRunOut
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", card: c, run: a, name: tight, user: u}
            exp_annotations:
              summary: tight of u keeps growing, and has GPU memory for about 10m 0s
              description: "For what grows, run on n: cudaguard dump a"
          - exp_labels: {severity: warning, instance: "n", card: c, run: c, name: fast, user: u}
            exp_annotations:
              summary: fast of u keeps growing, and has GPU memory for about 16m 40s
              description: "For what grows, run on n: cudaguard dump c"

  - name: a death names its run
    interval: 1m
    input_series:
      - {series: 'cudaguard_job_failed{instance="n",run="7f3a",name="train",user="u",cause="growth"}', values: _ 1x4 stale}
    alert_rule_test:
      - alertname: CudaguardJobOutOfMemory
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", run: 7f3a, name: train, user: u, cause: growth}
            exp_annotations:
              summary: "train of u ran out of GPU memory: growth"
              description: "For the line and the fix, run on n: cudaguard dump 7f3a"
      - {alertname: CudaguardJobOutOfMemory, eval_time: 8m, exp_alerts: []}

  - name: each other fault raises its own alert
    interval: 1m
    input_series:
      - {series: 'up{job="cudaguard",instance="down"}', values: 0x20}
      - {series: 'cudaguard_policy_valid{instance="typo"}', values: 0x20}
      - {series: 'cudaguard_jobs_policy_failed{instance="unreached"}', values: 1x20}
      - {series: 'cudaguard_jobs_unrecorded{instance="full"}', values: 1x20}
      - {series: 'cudaguard_lost_events_total{instance="behind"}', values: 0+100x20}
      - {series: 'cudaguard_nvml_up{instance="blind"}', values: 0x20}
      - {series: 'cudaguard_refusals_total{instance="refusing"}', values: 0x10 1x10}
      - {series: 'cudaguard_card_unguarded_processes{instance="stranger"}', values: 1x20}
      - {series: 'cudaguard_job_usage_bytes{instance="over"}', values: 2x20}
      - {series: 'cudaguard_job_quota_bytes{instance="over"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CudaguardDown",instance="down"}', value: 1}
          - {labels: '{alertname="CudaguardPolicyNotApplied",instance="typo"}', value: 1}
          - {labels: '{alertname="CudaguardPolicyNotApplied",instance="unreached"}', value: 1}
          - {labels: '{alertname="CudaguardRecordIncomplete",instance="full"}', value: 1}
          - {labels: '{alertname="CudaguardRecordIncomplete",instance="behind"}', value: 1}
          - {labels: '{alertname="CudaguardCardsUnseen",instance="blind"}', value: 1}
          - {labels: '{alertname="CudaguardQuotaRefusals",instance="refusing"}', value: 1}
          - {labels: '{alertname="CudaguardUnguardedProcess",instance="stranger"}', value: 1}
          - {labels: '{alertname="CudaguardJobOverQuota",instance="over"}', value: 1}
