# Registers Rabbet's extender with a kube-scheduler that you run yourself: kube-scheduler --config=<this file>.
# Managed control planes such as EKS cannot do this; there, use the chart's `scheduler.enabled`. See docs/getting-started/install.md.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
# By default a large cluster's scheduler offers a sample of its nodes, which often lacks the one that a pod is planned for.
percentageOfNodesToScore: 100
extenders:
  # A scheduler on the host network cannot resolve Service names. Set the chart's `extender.service.clusterIP` to a
  # free address in your Service range, and repeat it here.
  - urlPrefix: https://10.96.0.200
    enableHTTPS: true
    tlsConfig:
      serverName: rabbet-extender.kube-system.svc
      # The key ca.crt of the Secret rabbet-extender-cert.
      caFile: /etc/kubernetes/rabbet/ca.crt
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    # `bindVerb: bind` would route every bind in the cluster through Rabbet, and needs tlsConfig.certFile and keyFile.
    weight: 1
    nodeCacheCapable: true
    # Rabbet being down must never stop scheduling. A hanging extender costs each pod this much for each verb.
    ignorable: true
    httpTimeout: 1s
