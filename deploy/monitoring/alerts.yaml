groups:
  - name: rabbet
    rules:
      - alert: RabbetHasNoLeader
        expr: absent(rabbet_provisioner_leader == 1) unless on () rabbet_standing_by == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No provisioner leads, so no node is launched or removed.
          description: Run `rabbet doctor`.
      - alert: RabbetCachesAreStale
        expr: karpenter_cluster_state_synced == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The provisioner cannot follow the API server.
          description: Its log names the watch that fails.
      - alert: RabbetExtenderIsDown
        expr: absent(rabbet_extender_refusals_total)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No extender answers, so new nodes stay cordoned until their hold expires.
          description: Check the pods of the Deployment rabbet-extender.
      - alert: RabbetWebhookIsDown
        expr: absent(rabbet_webhook_admission_duration_seconds_count)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No webhook answers, so changes to NodePools and EC2NodeClasses are neither reviewed nor audited.
          description: Check the pods of the Deployment rabbet-webhook.
      - alert: RabbetPodsHaveNoRoom
        expr: max(karpenter_scheduler_unschedulable_pods_count and on (instance) (rabbet_provisioner_leader == 1)) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pending pods fit no NodePool."
          description: "`rabbet why pod` gives the reason, and the smallest change that would help."
      - alert: RabbetPoolIsNearItsLimit
        expr: >-
          max by (nodepool, resource_type) (karpenter_nodepools_usage)
          / max by (nodepool, resource_type) (karpenter_nodepools_limit > 0) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "NodePool {{ $labels.nodepool }} uses {{ $value | humanizePercentage }} of its {{ $labels.resource_type }} limit."
          description: At the limit, pods stay pending and nodes cannot be replaced ahead of time.
      # A counter appears with its first event, which increase() cannot see; the second clause covers that.
      - alert: RabbetNodesFailToStart
        expr: >-
          sum by (nodepool, reason) (
            increase(karpenter_nodeclaims_disrupted_total{reason=~".+_timeout"}[30m]) > 0
            or (karpenter_nodeclaims_disrupted_total{reason=~".+_timeout"} unless karpenter_nodeclaims_disrupted_total offset 30m)
          )
        labels: {severity: warning}
        annotations:
          summary: "NodePool {{ $labels.nodepool }} gave up on a node: {{ $labels.reason }}."
          description: The NodeClaim's Events say how far it came. Check the node role's access entry and the user data.
      - alert: RabbetAwsCallsKeepFailing
        expr: sum by (method, error) (rate(karpenter_cloudprovider_errors_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.method }} keeps failing with {{ $labels.error }}."
          description: The provisioner's log has AWS's own message.
      - alert: RabbetCertificateExpiresSoon
        expr: min by (certificate) (rabbet_certificate_expiry_days) < 14
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.certificate }} certificate expires in {{ $value | humanize }} days."
          description: The log of the webhook or the extender says why it was not renewed.
      - alert: RabbetExtenderIsSlow
        expr: histogram_quantile(0.99, sum by (le, verb) (rate(rabbet_extender_request_duration_seconds_bucket[10m]))) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The extender's {{ $labels.verb }} verb is slowing the scheduler down."
          description: The scheduler waits for it for every pod. Give the extender more CPU.
      - alert: RabbetAuditRecordsAreLost
        expr: sum by (sink) (increase(rabbet_webhook_audit_write_failures_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The webhook could not write audit records to {{ $labels.sink }}."
          description: Check the volume's free space and permissions.
