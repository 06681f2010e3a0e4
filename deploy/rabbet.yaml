# The chart with its default values and no CRDs. Do not edit: `python -m rabbet.sandbox.chart` writes it.
#
#   kubectl apply --server-side -f deploy/crds
#   CLUSTER_NAME=... IMAGE_REPOSITORY=... envsubst < deploy/rabbet.yaml | kubectl apply -f -
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: "rabbet-extender"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: extender
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: rabbet
      app.kubernetes.io/component: extender
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8081}]
    - ports: [{port: 8080}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "rabbet-extender"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: extender
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: extender
      app.kubernetes.io/name: rabbet
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "rabbet-provisioner"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: provisioner
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: provisioner
      app.kubernetes.io/name: rabbet
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "rabbet-webhook"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: webhook
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: webhook
      app.kubernetes.io/name: rabbet
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "rabbet-extender"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: extender
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "rabbet-provisioner"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: provisioner
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "rabbet-webhook"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: webhook
---
# Filled in by the program, which then needs no right to create Secrets: with that it could mint any account's token.
apiVersion: v1
kind: Secret
metadata:
  name: "rabbet-webhook-cert"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: webhook
type: Opaque
---
# Filled in by the program, which then needs no right to create Secrets: with that it could mint any account's token.
apiVersion: v1
kind: Secret
metadata:
  name: "rabbet-extender-cert"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: extender
type: Opaque
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "rabbet-extender"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: extender
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, persistentvolumes, persistentvolumeclaims]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes]
    verbs: [get, list, watch]
  # Their selectors decide default topology spread. They are watched only with SCHEDULER_CONFIG.
  - apiGroups: [""]
    resources: [services, replicationcontrollers]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  # To release a held node, to lift a scheduling gate, and to make the scheduler retry a pod that the filter refused.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "rabbet-provisioner"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: provisioner
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, persistentvolumes, persistentvolumeclaims]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes]
    verbs: [get, list, watch]
  # Their selectors decide default topology spread. They are watched only with SCHEDULER_CONFIG.
  - apiGroups: [""]
    resources: [services, replicationcontrollers]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get, list, watch]
  # `patch` removes one annotation when Karpenter comes back, so that it stamps the NodeClaims again.
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [get, list, watch, patch]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses]
    verbs: [get, list, watch, patch]
  - apiGroups: [rabbet.sh]
    resources: [commitments]
    verbs: [get, list, watch]
  - apiGroups: [rabbet.sh]
    resources: [commitments/status]
    verbs: [patch]
  - apiGroups: [karpenter.sh]
    resources: [nodeoverlays]
    verbs: [get, list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodepools/status, nodeclaims/status, nodeoverlays/status]
    verbs: [patch]
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses/status]
    verbs: [patch]
  # Some clusters ask for this before an owner reference may block its owner's deletion.
  - apiGroups: [karpenter.sh]
    resources: [nodepools/finalizers, nodeclaims/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Only once a node's terminationGracePeriod has run out.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  # To nominate a node for a gated pod.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # To lift its gate, and for surge before drain, which sets the old pod aside and follows its Deployment.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch]
  # To launch ahead of pods that have been asked for and have yet to be created.
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  # The sizes of gangs.
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [workloads]
    verbs: [list, watch]
  # CapacityBuffers, and the objects that shape their pods.
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers]
    verbs: [list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [get]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "rabbet-webhook"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: webhook
rules:
  # To warn of a missing EC2NodeClass, and of the nodes that an edit replaces, and to read reservations.
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses]
    verbs: [get]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [list, watch]
  # To lift scheduling gates that were left behind.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
  # To only warn while Karpenter runs.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
  # To publish its CA, unless cert-manager does.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [rabbet]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "rabbet-extender"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: extender
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "rabbet-extender"}
subjects:
  - {kind: ServiceAccount, name: "rabbet-extender", namespace: "kube-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "rabbet-provisioner"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: provisioner
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "rabbet-provisioner"}
subjects:
  - {kind: ServiceAccount, name: "rabbet-provisioner", namespace: "kube-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "rabbet-webhook"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: webhook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "rabbet-webhook"}
subjects:
  - {kind: ServiceAccount, name: "rabbet-webhook", namespace: "kube-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "rabbet-extender"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: extender
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [rabbet-binder]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [rabbet-extender-cert]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "rabbet-provisioner"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: provisioner
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [karpenter-leader-election]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [rabbet-steering]
    verbs: [patch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [rabbet-state]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "rabbet-provisioner-dns"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: provisioner
rules:
  # Nodes are told the address of the cluster's DNS.
  - apiGroups: [""]
    resources: [services]
    resourceNames: [kube-dns]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "rabbet-webhook"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: webhook
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [rabbet-webhook-cert]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "rabbet-extender"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: extender
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "rabbet-extender"}
subjects:
  - {kind: ServiceAccount, name: "rabbet-extender", namespace: "kube-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "rabbet-provisioner"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: provisioner
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "rabbet-provisioner"}
subjects:
  - {kind: ServiceAccount, name: "rabbet-provisioner", namespace: "kube-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "rabbet-provisioner-dns"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: provisioner
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "rabbet-provisioner-dns"}
subjects:
  - {kind: ServiceAccount, name: "rabbet-provisioner", namespace: "kube-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "rabbet-webhook"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: webhook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "rabbet-webhook"}
subjects:
  - {kind: ServiceAccount, name: "rabbet-webhook", namespace: "kube-system"}
---
apiVersion: v1
kind: Service
metadata:
  name: "rabbet-extender"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: extender
spec:
  selector:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: extender
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: v1
kind: Service
metadata:
  name: "rabbet-provisioner"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: provisioner
spec:
  selector:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: provisioner
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: v1
kind: Service
metadata:
  name: "rabbet-webhook"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: webhook
spec:
  selector:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: webhook
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "rabbet-extender"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: extender
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: extender
      app.kubernetes.io/name: rabbet
  template:
    metadata:
      labels:
        app.kubernetes.io/component: extender
        app.kubernetes.io/name: rabbet
    spec:
      serviceAccountName: "rabbet-extender"
      automountServiceAccountToken: true
      enableServiceLinks: false
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - key: CriticalAddonsOnly
        operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: karpenter.sh/nodepool
                operator: DoesNotExist
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: extender
              app.kubernetes.io/name: rabbet
          maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: extender
              app.kubernetes.io/name: rabbet
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: extender
          image: "${IMAGE_REPOSITORY}:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [rabbet-extender]
          env:
            - {name: CERT_HOSTS, value: "rabbet-extender.kube-system.svc"}
            - {name: CERT_SECRET, value: "rabbet-extender-cert"}
            - {name: HEALTH_PROBE_PORT, value: "8081"}
            - {name: HTTPS_PORT, value: "8443"}
            - {name: LOG_LEVEL, value: "info"}
            - {name: METRICS_PORT, value: "8080"}
            - {name: SCHEDULER_NAMES, value: "default-scheduler"}
            - {name: SYSTEM_NAMESPACE, value: "kube-system"}
          ports:
            - {name: https, containerPort: 8443}
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 250m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 64Mi}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "rabbet-provisioner"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: provisioner
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: provisioner
      app.kubernetes.io/name: rabbet
  template:
    metadata:
      labels:
        app.kubernetes.io/component: provisioner
        app.kubernetes.io/name: rabbet
    spec:
      serviceAccountName: "rabbet-provisioner"
      automountServiceAccountToken: true
      enableServiceLinks: false
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - key: CriticalAddonsOnly
        operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: karpenter.sh/nodepool
                operator: DoesNotExist
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: provisioner
              app.kubernetes.io/name: rabbet
          maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: provisioner
              app.kubernetes.io/name: rabbet
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      dnsPolicy: Default
      containers:
        - name: provisioner
          image: "${IMAGE_REPOSITORY}:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [rabbet-provisioner]
          env:
            - {name: CLUSTER_NAME, value: "${CLUSTER_NAME}"}
            - {name: HEALTH_PROBE_PORT, value: "8081"}
            - {name: LOG_LEVEL, value: "info"}
            - {name: METRICS_PORT, value: "8080"}
            - {name: SCHEDULER_NAMES, value: "default-scheduler"}
            - {name: STEERING, value: "false"}
            - {name: STEERING_GATES, value: "true"}
            - {name: SYSTEM_NAMESPACE, value: "kube-system"}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 500m
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 64Mi}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "rabbet-webhook"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: webhook
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: webhook
      app.kubernetes.io/name: rabbet
  template:
    metadata:
      labels:
        app.kubernetes.io/component: webhook
        app.kubernetes.io/name: rabbet
    spec:
      serviceAccountName: "rabbet-webhook"
      automountServiceAccountToken: true
      enableServiceLinks: false
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - key: CriticalAddonsOnly
        operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: karpenter.sh/nodepool
                operator: DoesNotExist
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: webhook
              app.kubernetes.io/name: rabbet
          maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: webhook
              app.kubernetes.io/name: rabbet
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: webhook
          image: "${IMAGE_REPOSITORY}:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [rabbet-webhook]
          env:
            - {name: CERT_HOSTS, value: "rabbet-webhook.kube-system.svc"}
            - {name: CERT_SECRET, value: "rabbet-webhook-cert"}
            - {name: HEALTH_PROBE_PORT, value: "8081"}
            - {name: HTTPS_PORT, value: "8443"}
            - {name: LOG_LEVEL, value: "info"}
            - {name: METRICS_PORT, value: "8080"}
            - {name: SYSTEM_NAMESPACE, value: "kube-system"}
            - {name: WEBHOOK_CONFIGURATION, value: "rabbet"}
          ports:
            - {name: https, containerPort: 8443}
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 100m
              memory: 192Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 64Mi}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: "rabbet"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: webhook
webhooks:
  - name: admit.rabbet.sh
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: rabbet-webhook, namespace: "kube-system", path: /admit, port: 443}
    failurePolicy: Ignore
    timeoutSeconds: 5
    sideEffects: NoneOnDryRun
    matchConditions:
      - name: is-not-another-providers
        expression: >-
          request.kind.kind != 'NodePool' || [dyn(object), dyn(oldObject)].exists(pool, pool != null &&
          [pool.?spec.?template.?spec.?nodeClassRef.orValue({})].all(ref,
          ref.?kind.orValue('').lowerAscii() == 'ec2nodeclass' || ref.?group.orValue('') in ['karpenter.k8s.aws', 'karpenter.sh'] ||
          ref.?kind.orValue('') in ['', 'EC2NodeClass'] &&
          (ref.?group.orValue('') != '' ? ref.group : ref.?apiVersion.orValue('')).split('/')[0] in ['', 'karpenter.k8s.aws']))
      # A running Karpenter must not wait for this webhook to write its finalizers and hashes.
      - name: is-not-karpenters-bookkeeping
        expression: >-
          !(request.operation == 'UPDATE' && request.userInfo.username.startsWith('system:serviceaccount:') &&
          [':karpenter', '-karpenter'].exists(name, request.userInfo.username.endsWith(name)) &&
          object.?spec == oldObject.?spec)
    rules:
      - apiGroups: [karpenter.sh]
        apiVersions: [v1, v1beta1]
        resources: [nodepools]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: [karpenter.k8s.aws]
        apiVersions: [v1, v1beta1]
        resources: [ec2nodeclasses]
        operations: [CREATE, UPDATE, DELETE]
  - name: gate.rabbet.sh
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: rabbet-webhook, namespace: "kube-system", path: /gate, port: 443}
    failurePolicy: Ignore
    timeoutSeconds: 1
    sideEffects: None
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [rabbet]}
    matchConditions:
      # The provisioner finds out whether this webhook answers by a dry run that creates that Lease.
      - name: is-the-probe-or-can-be-steered
        expression: >-
          request.kind.kind == 'Lease' ? object.metadata.?name.orValue('') == 'rabbet-steering-probe' :
          object.spec.?nodeName.orValue('') == '' && !has(object.spec.schedulingGates) &&
          object.spec.?schedulerName.orValue('default-scheduler') == 'default-scheduler' &&
          object.metadata.?ownerReferences.orValue([]).exists(owner,
          owner.?controller.orValue(false) && owner.kind != 'DaemonSet')
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
      - apiGroups: [coordination.k8s.io]
        apiVersions: [v1]
        resources: [leases]
        operations: [CREATE]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "rabbet-protect"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: webhook
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [karpenter.sh]
        apiVersions: [v1, v1beta1]
        resources: [nodepools]
        operations: [DELETE]
      - apiGroups: [karpenter.k8s.aws]
        apiVersions: [v1, v1beta1]
        resources: [ec2nodeclasses]
        operations: [DELETE]
  matchConditions:
    - name: is-protected
      expression: dyn(oldObject).metadata.?annotations[?'rabbet.sh/protect'].orValue('') == 'true'
    - name: is-not-another-providers
      expression: >-
        request.kind.kind != 'NodePool' || [dyn(object), dyn(oldObject)].exists(pool, pool != null &&
        [pool.?spec.?template.?spec.?nodeClassRef.orValue({})].all(ref,
        ref.?kind.orValue('') in ['', 'EC2NodeClass'] &&
        (ref.?group.orValue('') != '' ? ref.group : ref.?apiVersion.orValue('')).split('/')[0] in ['', 'karpenter.k8s.aws']))
  validations:
    - expression: has(dyn(oldObject).metadata.deletionTimestamp)
      reason: Forbidden
      messageExpression: >-
        request.kind.kind + ' ' + oldObject.metadata.name + ' is protected by the annotation rabbet.sh/protect; ' +
        'to delete it, first run: kubectl annotate ' + request.kind.kind.lowerAscii() + ' ' + oldObject.metadata.name +
        ' rabbet.sh/protect-'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "rabbet-protect"
  labels:
    app.kubernetes.io/name: rabbet
    app.kubernetes.io/component: webhook
spec:
  policyName: rabbet-protect
  validationActions: [Deny]
