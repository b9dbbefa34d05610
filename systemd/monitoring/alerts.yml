# SPDX-License-Identifier: MIT
# Prometheus alert rules for dsd. DsdDown expects the scrape job to be called dsd.
groups:
  - name: dsd-health
    rules:
      - alert: DsdDown
        expr: up{job="dsd"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: dsd does not answer on {{ $labels.instance }}; see `systemctl status dsd`

      - alert: DsdSessionInError
        expr: max without (state) (dsd_session_state{state="error"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The session does not sample; see `dsctl status {{ $labels.session }}`

      - alert: DsdSessionYields
        expr: max without (state) (dsd_session_state{state="yielded"}) == 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Another profiler has the counters; see `dsctl status {{ $labels.session }}`

      # It is paused, has ended, waits for its cgroup, or runs and gets no counter.
      - alert: DsdSessionNotSampling
        expr: |
          (max without (state) (dsd_session_state{state!~"running|error|yielded"}) == 1
            or max without (cause)
              (rate(dsd_session_unsampled_seconds_total{cause="multiplexed"}[5m])) > 0.9)
          unless ignoring (source) dsd_session_info{source="replay"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The session does not sample; see `dsctl status {{ $labels.session }}`

      - alert: DsdReloadFailed
        expr: dsd_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: dsd runs on its old config; see `systemctl status dsd`

      # Loss at the stage "client" is one slow watcher's own.
      - alert: DsdLosingSamples
        expr: |
          sum without (stage) (rate(dsd_samples_lost_total{stage!="client"}[5m]))
            / rate(dsd_samples_total[5m]) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of samples are lost; raise `buffer` or lower the rate

      - alert: DsdThrottled
        expr: sum without (cause) (rate(dsd_unsampled_seconds_total{cause="throttled"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The kernel or a quota holds sessions back; set a longer period

      - alert: DsdBrokenInvariant
        expr: increase(dsd_broken_invariants_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: An internal check ended a session; report the dump in `journalctl -u dsd`

  # These use weighted counts, since a budget holds sample counts level. The thresholds are starting
  # points that no hardware has tuned. A session with under ten samples a second is too idle to judge.
  - name: dsd-memory
    rules:
      - record: session:dsd_memory_weighted:rate5m
        expr: sum without (op, level, hit, remote) (rate(dsd_memory_weighted_total[5m]))
      - record: session:dsd_memory_samples:rate5m
        expr: sum without (op, level, hit, remote) (rate(dsd_memory_samples_total[5m]))

      - alert: DsdRemoteAccesses
        expr: |
          rate(dsd_remote_weighted_total[5m]) / session:dsd_memory_weighted:rate5m > 0.1
            and session:dsd_memory_samples:rate5m > 10
        for: 15m
        labels: {severity: info}
        annotations:
          summary: >-
            Another node serves {{ $value | humanizePercentage }} of sampled accesses;
            see `dsctl report pages --session {{ $labels.session }}`

      - alert: DsdContendedLines
        expr: |
          sum without (remote) (rate(dsd_hitm_weighted_total[5m]))
            / session:dsd_memory_weighted:rate5m > 0.05
            and session:dsd_memory_samples:rate5m > 10
        for: 15m
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of sampled accesses hit another core's modified line;
            see `dsctl report sharing --session {{ $labels.session }}`

      - alert: DsdSlowLoads
        expr: |
          histogram_quantile(0.9, sum without (level, hit, remote)
            (rate(dsd_load_latency_weighted_cycles_bucket[5m]))) > 1024
            and session:dsd_memory_samples:rate5m > 10
        for: 15m
        labels: {severity: info}
        annotations:
          summary: >-
            One sampled load in ten takes over 1,024 cycles;
            see `dsctl report mem --session {{ $labels.session }}`
