groups:
  - name: cudaguard-jobs
    rules:
      - alert: CudaguardJobOutOfMemory
        expr: cudaguard_job_failed == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} of {{ $labels.user }} ran out of GPU memory: {{ $labels.cause }}"
          description: "For the line and the fix, run on {{ $labels.instance }}: cudaguard dump {{ $labels.run }}"

      # The lesser of what the quota and the card have left. A job that is past its quota has the card's.
      - record: cudaguard:job_room:bytes
        expr: |
          (cudaguard_job_quota_bytes - cudaguard_job_usage_bytes >= 0) < on (instance, card) group_left cudaguard_card_free_bytes
          or 0 * cudaguard_job_usage_bytes + on (instance, card) group_left cudaguard_card_free_bytes

      - alert: CudaguardJobWillRunOut
        expr: cudaguard:job_room:bytes / (cudaguard_job_growth_bytes_per_second > 0) < 6 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} of {{ $labels.user }} keeps growing, and has GPU memory for about {{ $value | humanizeDuration }}"
          description: "For what grows, run on {{ $labels.instance }}: cudaguard dump {{ $labels.run }}"

      - alert: CudaguardJobOverQuota
        expr: cudaguard_job_usage_bytes > cudaguard_job_quota_bytes
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.name }} of {{ $labels.user }} has stayed over its quota"

      - alert: CudaguardQuotaRefusals
        expr: increase(cudaguard_refusals_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "A quota on {{ $labels.instance }} refused memory; cudaguard_job_refusals_total says whose"

      - alert: CudaguardUnguardedProcess
        expr: cudaguard_card_unguarded_processes > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "A process on card {{ $labels.card }} of {{ $labels.instance }} is not guarded"

  - name: cudaguard-controller
    rules:
      - alert: CudaguardDown
        expr: up{job="cudaguard"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "cudaguard on {{ $labels.instance }} does not answer; new jobs there get no limits from the policy"

      - alert: CudaguardPolicyNotApplied
        expr: cudaguard_policy_valid == 0 or cudaguard_jobs_policy_failed > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The policy on {{ $labels.instance }} is bad, or did not reach a job; cudaguard's log says why"

      - alert: CudaguardRecordIncomplete
        expr: cudaguard_jobs_unrecorded > 0 or increase(cudaguard_lost_events_total[15m]) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "cudaguard on {{ $labels.instance }} cannot write its store, or has lost events"

      - alert: CudaguardCardsUnseen
        expr: cudaguard_nvml_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "NVML on {{ $labels.instance }} does not answer cudaguard"
