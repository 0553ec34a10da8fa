# Objects with explicit zeros, empty collections and unset fields. The test adds the names and the namespace.
- {apiVersion: v1, kind: ConfigMap, data: {empty: "", text: "é <&>\n"}, binaryData: {none: "", some: "+/8="}, immutable: false}
- {apiVersion: v1, kind: Secret, data: {none: "", some: "AA=="}, stringData: {text: x}}
- {apiVersion: v1, kind: ServiceAccount, automountServiceAccountToken: false, secrets: [{}], imagePullSecrets: [{name: a}]}
- apiVersion: v1
  kind: Pod
  metadata: {labels: {empty: ""}, annotations: {}, finalizers: []}
  spec:
    automountServiceAccountToken: false
    enableServiceLinks: false
    hostNetwork: false
    terminationGracePeriodSeconds: 0
    securityContext: {runAsUser: 0, runAsNonRoot: false, supplementalGroups: [0, 300]}
    tolerations: [{operator: Exists, effect: NoExecute, tolerationSeconds: -1}]
    affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: a, labelSelector: {}}]}}
    volumes:
      - {name: a, emptyDir: {sizeLimit: "0"}}
      - {name: b, configMap: {name: b, defaultMode: 0, optional: false}}
      - {name: c, projected: {sources: []}}
      - {name: d, ephemeral: {volumeClaimTemplate: {spec: &claim {accessModes: [ReadWriteOnce], storageClassName: "", resources: {requests: {storage: 1.5Gi}}}}}}
    containers:
      - name: a
        image: a
        args: ["", a]
        env: [{name: A, value: ""}, {name: B, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]
        resources: {requests: {cpu: "0", memory: 1e3}, limits: {cpu: 0.5}}
        livenessProbe: {httpGet: {port: http, httpHeaders: [{name: a, value: ""}]}, initialDelaySeconds: 0}
        readinessProbe: {grpc: {port: 80}}
        securityContext: {privileged: false, capabilities: {}}
  status:
    startTime: "1970-01-01T00:00:00Z"
    conditions: [{type: Ready, status: "False"}]
    containerStatuses: [{name: a, image: "", imageID: "", ready: false, restartCount: 0, started: false, state: {terminated: {exitCode: 0}}}]
- {apiVersion: v1, kind: PodTemplate, template: &template {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a}]}}}
- {apiVersion: v1, kind: ReplicationController, spec: {replicas: 0, template: *template}}
- {apiVersion: v1, kind: Service, spec: {ports: [{name: a, port: 80}, {name: b, port: 81, targetPort: web}]}}
- {apiVersion: v1, kind: Endpoints, subsets: [{addresses: [{ip: 192.0.2.1}], ports: [{port: 1}]}]}
- {apiVersion: v1, kind: Event, involvedObject: {namespace: NAMESPACE}, count: 0}
- {apiVersion: v1, kind: LimitRange, spec: {limits: []}}
- {apiVersion: v1, kind: ResourceQuota, spec: {hard: {count/things.example.com: "0"}}}
- {apiVersion: v1, kind: PersistentVolumeClaim, spec: *claim}
- {apiVersion: v1, kind: PersistentVolume, spec: {accessModes: [ReadWriteMany], capacity: {storage: 1}, csi: {driver: a, volumeHandle: a, readOnly: false}}}
- {apiVersion: v1, kind: Node, spec: {unschedulable: false, taints: [{key: a, effect: NoSchedule}]}, status: {images: [{}], conditions: [{type: Ready, status: "True"}]}}
- {apiVersion: apps/v1, kind: Deployment, spec: {replicas: 0, paused: false, selector: &selector {matchLabels: {a: b}}, template: *template, strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}}}}
- {apiVersion: apps/v1, kind: ReplicaSet, spec: {replicas: 0, selector: *selector, template: *template}}
- {apiVersion: apps/v1, kind: DaemonSet, spec: {revisionHistoryLimit: 0, selector: *selector, template: *template}}
- {apiVersion: apps/v1, kind: StatefulSet, spec: {replicas: 0, selector: *selector, template: *template, volumeClaimTemplates: [{metadata: {name: a}, spec: *claim}]}}
- {apiVersion: apps/v1, kind: ControllerRevision, revision: 0, data: {a: [1.5, null, "", {}]}}
- {apiVersion: batch/v1, kind: Job, spec: &job {parallelism: 0, backoffLimit: 0, suspend: true, template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}, podFailurePolicy: {rules: [{action: Ignore, onExitCodes: {operator: NotIn, values: [-1, 0, 1]}}]}}}
- {apiVersion: batch/v1, kind: CronJob, spec: {schedule: "0 0 1 1 *", failedJobsHistoryLimit: 0, jobTemplate: {spec: *job}}}
- {apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: old}, spec: {maxReplicas: 1, scaleTargetRef: &target {apiVersion: apps/v1, kind: Deployment, name: none}}}
- {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, spec: {maxReplicas: 1, scaleTargetRef: *target, behavior: {scaleDown: {stabilizationWindowSeconds: 0}}}}
- {apiVersion: policy/v1, kind: PodDisruptionBudget, spec: {minAvailable: 0, selector: {}}}
- {apiVersion: coordination.k8s.io/v1, kind: Lease, spec: {holderIdentity: "", leaseTransitions: 0, acquireTime: "1969-12-31T23:59:59.000001Z", renewTime: "2026-01-01T00:00:00.000000Z"}}
- {apiVersion: events.k8s.io/v1, kind: Event, metadata: {name: new}, eventTime: "2026-01-01T00:00:00.120000Z", type: Normal, reason: a, action: a, reportingController: a, reportingInstance: a, regarding: {namespace: NAMESPACE}}
- {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, endpoints: [], ports: []}
- {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: full}, addressType: IPv4, endpoints: [{addresses: [192.0.2.1], conditions: {ready: false}}], ports: [{}]}
- {apiVersion: networking.k8s.io/v1, kind: Ingress, spec: {rules: [{host: a.example}, {http: {paths: [{pathType: ImplementationSpecific, backend: {service: {name: a, port: {number: 1}}}}]}}]}}
- {apiVersion: networking.k8s.io/v1, kind: IngressClass, spec: {controller: example.com/a}}
- {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {podSelector: {}, ingress: [{}, {from: [{podSelector: {}}], ports: [{port: 1}]}]}}
- {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, rules: []}
- {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: a}, subjects: []}
- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, value: 0, globalDefault: false}
- {apiVersion: node.k8s.io/v1, kind: RuntimeClass, handler: a, overhead: {}, scheduling: {}}
- {apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: a, allowVolumeExpansion: false}
- {apiVersion: storage.k8s.io/v1, kind: CSIDriver, spec: {attachRequired: false, tokenRequests: [{audience: ""}]}}
- {apiVersion: storage.k8s.io/v1, kind: CSINode, spec: {drivers: [{name: a, nodeID: a, allocatable: {count: 0}}]}}
- {apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, storageClassName: a, capacity: "0"}
- {apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, spec: {attacher: a, nodeName: a, source: {persistentVolumeName: a}}}
- {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, webhooks: [&hook {name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: "https://127.0.0.1:1", caBundle: ""}, rules: [&rule {operations: [CREATE], apiGroups: [example.com], apiVersions: [v1], resources: [things]}]}]}
- {apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, webhooks: [*hook]}
- {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, spec: {matchConstraints: {resourceRules: [*rule]}, validations: [{expression: "true"}]}}
- {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, spec: {policyName: none, validationActions: [Warn]}}
