# The cases of alerts.yaml, for `promtool test rules`. Each series has one value a minute.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: One replica goes, and then the other
    interval: 1m
    input_series:
      - series: 'evenkeel_tasks{namespace="shop",job="op",instance="a"}'
        values: 9x10 stale
      - series: 'evenkeel_tasks{namespace="shop",job="op",instance="b"}'
        values: 9x20 stale
    alert_rule_test:
      - {alertname: EvenkeelOperatorDown, eval_time: 20m, exp_alerts: []}
      - {alertname: EvenkeelOperatorDown, eval_time: 24m, exp_alerts: []}
      - alertname: EvenkeelOperatorDown
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, job: op}
            exp_annotations:
              summary: No replica of op can be scraped.
              description: Look at its Pods. If they run, look at the error of their targets in Prometheus.

  - name: The leader goes, and the standby does not take over
    interval: 1m
    input_series:
      - series: 'evenkeel_tasks{namespace="shop",job="op",instance="a"}'
        values: 9x60
      - series: 'leader_election_master_status{namespace="shop",job="op",instance="a",name="shop"}'
        values: 1x10 0x50
      - series: 'leader_election_master_status{namespace="shop",job="op",instance="b",name="shop"}'
        values: 0x60
      - series: 'leader_election_master_status{namespace="shop",job="not-evenkeel",instance="a",name="go"}'
        values: 0x60
    alert_rule_test:
      - {alertname: EvenkeelNoLeader, eval_time: 10m, exp_alerts: []}
      - {alertname: EvenkeelNoLeader, eval_time: 14m, exp_alerts: []}
      - alertname: EvenkeelNoLeader
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, job: op, name: shop}
            exp_annotations:
              summary: No replica of op holds the Lease shop.
              description: See who holds the Lease, and look in the log for errors about it.

  - name: One bucket is left over
    interval: 1m
    input_series:
      - series: 'evenkeel_shard_buckets{namespace="shop",job="op",instance="a",name="shop"}'
        values: 64x60
      - series: 'evenkeel_shard_buckets{namespace="shop",job="op",instance="b",name="shop"}'
        values: 64x15 63x45
    alert_rule_test:
      - {alertname: EvenkeelBucketsUnserved, eval_time: 15m, exp_alerts: []}
      - {alertname: EvenkeelBucketsUnserved, eval_time: 24m, exp_alerts: []}
      - alertname: EvenkeelBucketsUnserved
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, job: op, name: shop}
            exp_annotations:
              summary: The replicas of op do not serve all 128 buckets.
              description: Some objects are not reconciled, unless a replica is only not scraped. Look in the logs for one that refuses to join.

  - name: A short failure, and then a lasting one
    interval: 1m
    input_series:
      - series: 'evenkeel_cache_failing{namespace="shop",job="op",instance="a",cache="v1/pods"}'
        values: 0x5 1x2 0x5 1x45
    alert_rule_test:
      - {alertname: EvenkeelCacheFailing, eval_time: 8m, exp_alerts: []}
      - {alertname: EvenkeelCacheFailing, eval_time: 17m, exp_alerts: []}
      - alertname: EvenkeelCacheFailing
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, job: op, cache: v1/pods}
            exp_annotations:
              summary: op cannot list or watch v1/pods.
              description: Its controllers see an old state. The log names the cause, which is often a missing right or CRD.

  - name: One more object does not fit
    interval: 1m
    input_series:
      - series: 'evenkeel_cache_undecodable_objects_total{namespace="shop",job="op",instance="a",cache="v1/pods"}'
        values: 3x10 4x50
    alert_rule_test:
      - {alertname: EvenkeelObjectsUndecodable, eval_time: 10m, exp_alerts: []}
      - alertname: EvenkeelObjectsUndecodable
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, job: op, cache: v1/pods}
            exp_annotations:
              summary: Some objects of v1/pods do not fit their type in op.
              description: The log names each object and its field. Mend the object, or the Rust type.
      - {alertname: EvenkeelObjectsUndecodable, eval_time: 30m, exp_alerts: []}

  - name: A fifth of the runs fail, and then half
    interval: 1m
    input_series:
      - series: 'evenkeel_tasks{namespace="shop",job="op",instance="a"}'
        values: 9x60
      - series: 'controller_runtime_reconcile_errors_total{namespace="shop",job="op",instance="a",controller="site"}'
        values: 0+2x20 45+5x40
      - series: 'controller_runtime_reconcile_total{namespace="shop",job="op",instance="a",controller="site",result="error"}'
        values: 0+2x20 45+5x40
      - series: 'controller_runtime_reconcile_total{namespace="shop",job="op",instance="a",controller="site",result="success"}'
        values: 0+8x20 165+5x40
      - series: 'controller_runtime_reconcile_errors_total{namespace="shop",job="not-evenkeel",instance="a",controller="go"}'
        values: 0+9x60
      - series: 'controller_runtime_reconcile_total{namespace="shop",job="not-evenkeel",instance="a",controller="go",result="error"}'
        values: 0+9x60
    alert_rule_test:
      - {alertname: EvenkeelRunsFailing, eval_time: 20m, exp_alerts: []}
      - {alertname: EvenkeelRunsFailing, eval_time: 30m, exp_alerts: []}
      - alertname: EvenkeelRunsFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, job: op, controller: site}
            exp_annotations:
              summary: Over a quarter of the runs of site fail.
              description: Look for ReconcileFailed Events, or for errors in the log.

  - name: One panic
    interval: 1m
    input_series:
      - series: 'evenkeel_tasks{namespace="shop",job="op",instance="a"}'
        values: 9x60
      - series: 'controller_runtime_reconcile_panics_total{namespace="shop",job="op",instance="a",controller="site"}'
        values: 0x10 1x50
      - series: 'controller_runtime_reconcile_panics_total{namespace="shop",job="not-evenkeel",instance="a",controller="go"}'
        values: 0+1x60
    alert_rule_test:
      - {alertname: EvenkeelRunsPanicking, eval_time: 10m, exp_alerts: []}
      - alertname: EvenkeelRunsPanicking
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, job: op, controller: site}
            exp_annotations:
              summary: A run of site has panicked.
              description: That is a bug in the operator. The log has the object and the message.
      - {alertname: EvenkeelRunsPanicking, eval_time: 30m, exp_alerts: []}

  - name: The wait grows past the limit
    interval: 1m
    input_series:
      - series: 'evenkeel_queue_oldest_wait_seconds{namespace="shop",job="op",instance="a",controller="site"}'
        values: 290x15 310x45
    alert_rule_test:
      - {alertname: EvenkeelQueueBehind, eval_time: 15m, exp_alerts: []}
      - {alertname: EvenkeelQueueBehind, eval_time: 24m, exp_alerts: []}
      - alertname: EvenkeelQueueBehind
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, job: op, controller: site}
            exp_annotations:
              summary: Objects wait over 5 minutes for a worker of site.
              description: Make its runs shorter, give it more workers, or shard it.

  - name: One object stays slowed
    interval: 1m
    input_series:
      - series: 'evenkeel_objects_slowed{namespace="shop",job="op",instance="a",controller="site"}'
        values: 0x16 1x44
    alert_rule_test:
      - {alertname: EvenkeelObjectsSlowed, eval_time: 16m, exp_alerts: []}
      - {alertname: EvenkeelObjectsSlowed, eval_time: 30m, exp_alerts: []}
      - alertname: EvenkeelObjectsSlowed
        eval_time: 33m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, job: op, controller: site}
            exp_annotations:
              summary: Some runs of site keep writing, and have been slowed.
              description: It may fight another writer, or write a new value each time. The Slowed Events name the objects.

  - name: One burst
    interval: 1m
    input_series:
      - series: 'evenkeel_changes_dropped_total{namespace="shop",job="op",instance="a",controller="site"}'
        values: 0x10 500x50
    alert_rule_test:
      - {alertname: EvenkeelChangesDropped, eval_time: 10m, exp_alerts: []}
      - alertname: EvenkeelChangesDropped
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, job: op, controller: site}
            exp_annotations:
              summary: site fell behind the changes, so all its objects ran again.
              description: Look for a blocked runtime, or for a slow trigger, filter, index or view.
      - {alertname: EvenkeelChangesDropped, eval_time: 30m, exp_alerts: []}

  - name: Conflicts and another cluster do not count, but lost requests do
    interval: 1m
    input_series:
      - series: 'evenkeel_tasks{namespace="shop",job="op",instance="a"}'
        values: 9x60
      - series: 'rest_client_requests_total{namespace="shop",job="op",instance="a",host="api",code="200"}'
        values: 0+10x60
      - series: 'rest_client_requests_total{namespace="shop",job="op",instance="a",host="api",code="409"}'
        values: 0+10x60
      - series: 'rest_client_requests_total{namespace="shop",job="op",instance="a",host="remote",code="503"}'
        values: 0+50x60
      - series: 'rest_client_requests_total{namespace="shop",job="op",instance="a",host="api",code="<error>"}'
        values: 0+1x20 30+10x40
      - series: 'rest_client_requests_total{namespace="shop",job="not-evenkeel",instance="a",host="api",code="503"}'
        values: 0+9x60
    alert_rule_test:
      - {alertname: EvenkeelRequestsFailing, eval_time: 20m, exp_alerts: []}
      - {alertname: EvenkeelRequestsFailing, eval_time: 28m, exp_alerts: []}
      - alertname: EvenkeelRequestsFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, job: op}
            exp_annotations:
              summary: Over a tenth of the requests of op fail.
              description: Check the API server, the network, and the credentials and rights of the operator.

  - name: One call in a hundred fails, and then a third
    interval: 1m
    input_series:
      - series: 'evenkeel_tasks{namespace="shop",job="op",instance="a"}'
        values: 9x60
      - series: 'controller_runtime_webhook_requests_total{namespace="shop",job="op",instance="a",webhook="/validate",code="200"}'
        values: 0+99x60
      - series: 'controller_runtime_webhook_requests_total{namespace="shop",job="op",instance="a",webhook="/validate",code="500"}'
        values: 0+1x20 70+50x40
      - series: 'controller_runtime_webhook_requests_total{namespace="shop",job="not-evenkeel",instance="a",webhook="/go",code="500"}'
        values: 0+9x60
    alert_rule_test:
      - {alertname: EvenkeelWebhookFailing, eval_time: 20m, exp_alerts: []}
      - {alertname: EvenkeelWebhookFailing, eval_time: 24m, exp_alerts: []}
      - alertname: EvenkeelWebhookFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, job: op, webhook: /validate}
            exp_annotations:
              summary: Calls of the webhook /validate fail or time out.
              description: Unless it fails open, the API server refuses those writes. The log has each cause.

  - name: Another cluster stops answering
    interval: 1m
    input_series:
      - series: 'evenkeel_cluster_up{namespace="shop",job="op",instance="a",cluster="edge"}'
        values: 1x15 0x45
    alert_rule_test:
      - {alertname: EvenkeelClusterDown, eval_time: 15m, exp_alerts: []}
      - {alertname: EvenkeelClusterDown, eval_time: 24m, exp_alerts: []}
      - alertname: EvenkeelClusterDown
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, job: op, cluster: edge}
            exp_annotations:
              summary: op cannot reach the cluster edge.
              description: Check that cluster, and the kubeconfig that leads to it. The log has the cause.
