# SPDX-License-Identifier: MIT
# promtool test rules alerts_test.yml. In each test, `bad` must fire and the others must not.
rule_files: [alerts.yml]
tests:
  - name: health
    interval: 1m
    input_series:
      - {series: 'up{job="dsd", instance="bad"}', values: 0x20}
      - {series: 'up{job="dsd", instance="restarted"}', values: 1x17 0 0 0}
      - {series: 'up{job="node", instance="another job"}', values: 0x20}
      - {series: 'dsd_session_state{instance="bad", session="memory", state="error"}', values: 1x20}
      - {series: 'dsd_session_state{instance="ok", session="memory", state="error"}', values: 0x20}
      - series: dsd_session_state{instance="ok", session="memory", state="running"}
        values: 1x20
      - series: dsd_session_state{instance="bad", session="waits", state="waiting"}
        values: 1x20
      - series: dsd_session_state{instance="bad", session="paused", state="paused"}
        values: 1x20
      - {series: 'dsd_session_state{instance="bad", session="ended", state="ended"}', values: 1x20}
      - {series: 'dsd_session_info{instance="bad", session="ended", source="perf"}', values: 1x20}
      - {series: 'dsd_session_state{instance="ok", session="ended", state="ended"}', values: 1x20}
      - {series: 'dsd_session_info{instance="ok", session="ended", source="replay"}', values: 1x20}
      - series: dsd_session_state{instance="ok", session="restarts", state="waiting"}
        values: 1x7 0 1x7 0 1x3
      - series:
          dsd_session_unsampled_seconds_total{instance="bad", session="m", cause="multiplexed"}
        values: 0+60x20
      - series:
          dsd_session_unsampled_seconds_total{instance="ok", session="m", cause="multiplexed"}
        values: 0+30x20
      - {series: 'dsd_session_state{instance="bad", session="m", state="yielded"}', values: 1x20}
      - {series: 'dsd_session_state{instance="ok", session="m", state="yielded"}', values: 0x9 1x10}
      - {series: 'dsd_config_last_reload_successful{instance="bad"}', values: 0x20}
      - {series: 'dsd_config_last_reload_successful{instance="ok"}', values: 1x20}
      - {series: 'dsd_samples_total{instance="bad"}', values: 0+6000x20}
      - {series: 'dsd_samples_lost_total{instance="bad", stage="kernel"}', values: 0+240x20}
      - {series: 'dsd_samples_lost_total{instance="bad", stage="hardware"}', values: 0+60x20}
      - {series: 'dsd_samples_total{instance="ok"}', values: 0+6000x20}
      - {series: 'dsd_samples_lost_total{instance="ok", stage="kernel"}', values: 0+30x20}
      - {series: 'dsd_samples_lost_total{instance="ok", stage="client"}', values: 0+3000x20}
      - {series: 'dsd_samples_total{instance="idle"}', values: 0x20}
      - {series: 'dsd_samples_lost_total{instance="idle", stage="kernel"}', values: 0x20}
      - {series: 'dsd_unsampled_seconds_total{instance="bad", cause="throttled"}', values: 0+30x20}
      - {series: 'dsd_unsampled_seconds_total{instance="ok", cause="throttled"}', values: 0+1x20}
      - {series: 'dsd_unsampled_seconds_total{instance="ok", cause="paused"}', values: 0+60x20}
      - {series: 'dsd_broken_invariants_total{instance="bad"}', values: 0x9 1x10}
      - {series: 'dsd_broken_invariants_total{instance="restarted"}', values: 1x9 0x10}
    alert_rule_test:
      - alertname: DsdDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, job: dsd, severity: warning}
            exp_annotations: {summary: dsd does not answer on bad; see `systemctl status dsd`}
      - alertname: DsdSessionInError
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, session: memory, severity: warning}
            exp_annotations: {summary: The session does not sample; see `dsctl status memory`}
      - alertname: DsdSessionYields
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, session: m, severity: info}
            exp_annotations: {summary: Another profiler has the counters; see `dsctl status m`}
      - alertname: DsdSessionNotSampling
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, session: waits, severity: warning}
            exp_annotations: {summary: The session does not sample; see `dsctl status waits`}
          - exp_labels: {instance: bad, session: paused, severity: warning}
            exp_annotations: {summary: The session does not sample; see `dsctl status paused`}
          - exp_labels: {instance: bad, session: ended, severity: warning}
            exp_annotations: {summary: The session does not sample; see `dsctl status ended`}
          - exp_labels: {instance: bad, session: m, severity: warning}
            exp_annotations: {summary: The session does not sample; see `dsctl status m`}
      - alertname: DsdReloadFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: dsd runs on its old config; see `systemctl status dsd`}
      - alertname: DsdLosingSamples
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: 5% of samples are lost; raise `buffer` or lower the rate}
      - alertname: DsdThrottled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: The kernel or a quota holds sessions back; set a longer period
      - alertname: DsdBrokenInvariant
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: An internal check ended a session; report the dump in `journalctl -u dsd`

  # `ok` has the samples of `bad` but other weights. `idle` has its shares at a lower rate.
  - name: memory
    interval: 1m
    input_series:
      - {series: 'dsd_memory_weighted_total{session="bad", level="L1"}', values: 0+6e8x30}
      - {series: 'dsd_memory_weighted_total{session="bad", level="RAM"}', values: 0+4e8x30}
      - {series: 'dsd_memory_samples_total{session="bad", level="L1"}', values: 0+1e5x30}
      - {series: 'dsd_remote_weighted_total{session="bad"}', values: 0+2e8x30}
      - {series: 'dsd_hitm_weighted_total{session="bad", remote="false"}', values: 0+4e7x30}
      - {series: 'dsd_hitm_weighted_total{session="bad", remote="true"}', values: 0+4e7x30}
      - series: dsd_load_latency_weighted_cycles_bucket{session="bad", level="RAM", le="1024.0"}
        values: 0+2e8x30
      - series: dsd_load_latency_weighted_cycles_bucket{session="bad", level="RAM", le="2048.0"}
        values: 0+4e8x30
      - series: dsd_load_latency_weighted_cycles_bucket{session="bad", level="RAM", le="+Inf"}
        values: 0+4e8x30

      - {series: 'dsd_memory_samples_total{session="ok", level="L1"}', values: 0+1e5x30}
      - {series: 'dsd_remote_samples_total{session="ok"}', values: 0+2e4x30}
      - {series: 'dsd_memory_weighted_total{session="ok", level="L1"}', values: 0+1e9x30}
      - {series: 'dsd_remote_weighted_total{session="ok"}', values: 0+2e7x30}
      - {series: 'dsd_hitm_weighted_total{session="ok", remote="false"}', values: 0+1e7x30}
      - series: dsd_load_latency_weighted_cycles_bucket{session="ok", level="L1", le="1024.0"}
        values: 0+1e9x30
      - series: dsd_load_latency_weighted_cycles_bucket{session="ok", level="L1", le="+Inf"}
        values: 0+1e9x30

      - {series: 'dsd_memory_weighted_total{session="idle", level="RAM"}', values: 0+1000x30}
      - {series: 'dsd_memory_samples_total{session="idle", level="RAM"}', values: 0+100x30}
      - {series: 'dsd_remote_weighted_total{session="idle"}', values: 0+200x30}
      - {series: 'dsd_hitm_weighted_total{session="idle", remote="false"}', values: 0+80x30}
      - series: dsd_load_latency_weighted_cycles_bucket{session="idle", level="RAM", le="2048.0"}
        values: 0+1000x30
      - series: dsd_load_latency_weighted_cycles_bucket{session="idle", level="RAM", le="+Inf"}
        values: 0+1000x30
    alert_rule_test:
      - alertname: DsdRemoteAccesses
        eval_time: 30m
        exp_alerts:
          - exp_labels: {session: bad, severity: info}
            exp_annotations:
              summary: >-
                Another node serves 20% of sampled accesses; see `dsctl report pages --session bad`
      - alertname: DsdContendedLines
        eval_time: 30m
        exp_alerts:
          - exp_labels: {session: bad, severity: info}
            exp_annotations:
              summary: >-
                8% of sampled accesses hit another core's modified line;
                see `dsctl report sharing --session bad`
      - alertname: DsdSlowLoads
        eval_time: 30m
        exp_alerts:
          - exp_labels: {session: bad, severity: info}
            exp_annotations:
              summary: >-
                One sampled load in ten takes over 1,024 cycles;
                see `dsctl report mem --session bad`
