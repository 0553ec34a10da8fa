# Prometheus alerts for every evenkeel operator that it scrapes. `promtool test rules alerts.test.yaml` tests them.
#
# An operator is one pair of the labels `namespace` and `job`. Go operators have some of the same metrics, so
# `and on (namespace, job) evenkeel_tasks` leaves those out.
groups:
  - name: evenkeel
    rules:
      # It ends after six hours, since the operator may have been removed.
      - alert: EvenkeelOperatorDown
        expr: |
          count by (namespace, job) (count_over_time(evenkeel_tasks[6h]))
          unless count by (namespace, job) (evenkeel_tasks)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.job }} can be scraped."
          description: Look at its Pods. If they run, look at the error of their targets in Prometheus.

      - alert: EvenkeelNoLeader
        expr: |
          max by (namespace, job, name) (leader_election_master_status) == 0
          and on (namespace, job) evenkeel_tasks
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.job }} holds the Lease {{ $labels.name }}."
          description: See who holds the Lease, and look in the log for errors about it.

      - alert: EvenkeelBucketsUnserved
        expr: sum by (namespace, job, name) (evenkeel_shard_buckets) < 128
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The replicas of {{ $labels.job }} do not serve all 128 buckets."
          description: Some objects are not reconciled, unless a replica is only not scraped. Look in the logs for one that refuses to join.

      - alert: EvenkeelCacheFailing
        expr: max by (namespace, job, cache) (evenkeel_cache_failing) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} cannot list or watch {{ $labels.cache }}."
          description: Its controllers see an old state. The log names the cause, which is often a missing right or CRD.

      - alert: EvenkeelObjectsUndecodable
        expr: sum by (namespace, job, cache) (increase(evenkeel_cache_undecodable_objects_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Some objects of {{ $labels.cache }} do not fit their type in {{ $labels.job }}."
          description: The log names each object and its field. Mend the object, or the Rust type.

      # The window is longer than the longest backoff, which is 5 minutes by default.
      - alert: EvenkeelRunsFailing
        expr: |
          sum by (namespace, job, controller) (rate(controller_runtime_reconcile_errors_total[15m]))
          / sum by (namespace, job, controller) (rate(controller_runtime_reconcile_total[15m])) > 0.25
          and on (namespace, job) evenkeel_tasks
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of the runs of {{ $labels.controller }} fail."
          description: Look for ReconcileFailed Events, or for errors in the log.

      - alert: EvenkeelRunsPanicking
        expr: |
          sum by (namespace, job, controller) (increase(controller_runtime_reconcile_panics_total[15m])) > 0
          and on (namespace, job) evenkeel_tasks
        labels: {severity: warning}
        annotations:
          summary: "A run of {{ $labels.controller }} has panicked."
          description: That is a bug in the operator. The log has the object and the message.

      - alert: EvenkeelQueueBehind
        expr: max by (namespace, job, controller) (evenkeel_queue_oldest_wait_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Objects wait over 5 minutes for a worker of {{ $labels.controller }}."
          description: Make its runs shorter, give it more workers, or shard it.

      - alert: EvenkeelObjectsSlowed
        expr: sum by (namespace, job, controller) (evenkeel_objects_slowed) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Some runs of {{ $labels.controller }} keep writing, and have been slowed."
          description: It may fight another writer, or write a new value each time. The Slowed Events name the objects.

      - alert: EvenkeelChangesDropped
        expr: sum by (namespace, job, controller) (increase(evenkeel_changes_dropped_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.controller }} fell behind the changes, so all its objects ran again."
          description: Look for a blocked runtime, or for a slow trigger, filter, index or view.

      # A 404 or a 409 is an ordinary answer. Other clusters have an alert of their own.
      - alert: EvenkeelRequestsFailing
        expr: |
          sum by (namespace, job) (rate(rest_client_requests_total{host!="remote", code=~"401|403|429|5..|<error>"}[5m]))
          / sum by (namespace, job) (rate(rest_client_requests_total{host!="remote"}[5m])) > 0.1
          and on (namespace, job) evenkeel_tasks
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the requests of {{ $labels.job }} fail."
          description: Check the API server, the network, and the credentials and rights of the operator.

      # A denial has the code 200.
      - alert: EvenkeelWebhookFailing
        expr: |
          sum by (namespace, job, webhook) (rate(controller_runtime_webhook_requests_total{code!="200"}[5m]))
          / sum by (namespace, job, webhook) (rate(controller_runtime_webhook_requests_total[5m])) > 0.05
          and on (namespace, job) evenkeel_tasks
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Calls of the webhook {{ $labels.webhook }} fail or time out."
          description: Unless it fails open, the API server refuses those writes. The log has each cause.

      - alert: EvenkeelClusterDown
        expr: min by (namespace, job, cluster) (evenkeel_cluster_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} cannot reach the cluster {{ $labels.cluster }}."
          description: Check that cluster, and the kubeconfig that leads to it. The log has the cause.
