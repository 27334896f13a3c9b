apiVersion: v1
kind: Namespace
metadata: {name: WHO}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: WHO}
data: {a: b}
binaryData: {c: AAE=}
---
apiVersion: v1
kind: Secret
metadata: {name: WHO}
stringData: {a: b}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: WHO}
---
apiVersion: v1
kind: Node
metadata: {name: WHO}
spec: {unschedulable: true}
---
apiVersion: v1
kind: Pod
metadata: {name: WHO}
spec: {containers: [{name: app, image: app, resources: {limits: {cpu: 500m}}, ports: [{containerPort: 80}]}]}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: WHO}
template: {spec: {containers: [{name: app, image: app, resources: {limits: {cpu: 500m}}, ports: [{containerPort: 80}]}]}}
---
apiVersion: v1
kind: ReplicationController
metadata: {name: WHO}
spec: {replicas: 0, template: {metadata: {labels: {app: WHO}}, spec: {containers: [{name: app, image: app, resources: {limits: {cpu: 500m}}, ports: [{containerPort: 80}]}]}}}
---
apiVersion: v1
kind: Service
metadata: {name: WHO}
spec: {type: NodePort, ports: [{port: 80, nodePort: 3000NUMBER}]}
---
apiVersion: v1
kind: Endpoints
metadata: {name: WHO}
subsets: [{addresses: [{ip: 192.0.2.1}], ports: [{port: 80}]}]
---
apiVersion: v1
kind: Event
metadata: {name: WHO}
involvedObject: {kind: Pod, namespace: default, name: WHO}
reason: Made
---
apiVersion: v1
kind: LimitRange
metadata: {name: WHO}
spec: {limits: [{type: PersistentVolumeClaim, max: {storage: 9Gi}}]}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: WHO}
spec: {hard: {count/nothings.none.example: 1}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: WHO}
spec: {accessModes: [ReadOnlyMany], capacity: {storage: 1Gi}, csi: {driver: none.example, volumeHandle: a}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: WHO}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: WHO}
webhooks: [{name: a.none.example, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: "https://localhost:1/"}, rules: [{apiGroups: [none.example], apiVersions: [v1], operations: [CREATE], resources: [nothings]}]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: WHO}
webhooks: [{name: a.none.example, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: "https://localhost:1/"}, rules: [{apiGroups: [none.example], apiVersions: [v1], operations: [CREATE], resources: [nothings]}]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: WHO}
spec: {matchConstraints: {resourceRules: [{apiGroups: [none.example], apiVersions: [v1], operations: [CREATE], resources: [nothings]}]}, validations: [{expression: "true"}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: WHO}
spec: {policyName: WHO, validationActions: [Deny]}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: pies.WHO.example}
spec:
  group: WHO.example
  scope: Namespaced
  names: {kind: Pie, plural: pies}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns: [{name: Slices, type: integer, jsonPath: .slices}]
    schema: {openAPIV3Schema: {type: object, properties: {slices: {type: integer, default: 8}, filling: {type: string}}}}
---
apiVersion: WHO.example/v1
kind: Pie
metadata: {name: WHO}
filling: plum
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: vNUMBER.none.example}
spec: {group: none.example, version: vNUMBER, groupPriorityMinimum: 1, versionPriority: 1}
---
apiVersion: apps/v1
kind: ControllerRevision
metadata: {name: WHO}
revision: 1
data: {a: b}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: WHO}
spec: {selector: {matchLabels: {app: WHO}}, template: {metadata: {labels: {app: WHO}}, spec: {containers: [{name: app, image: app, resources: {limits: {cpu: 500m}}, ports: [{containerPort: 80}]}]}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: WHO}
spec: {replicas: 0, selector: {matchLabels: {app: WHO}}, template: {metadata: {labels: {app: WHO}}, spec: {containers: [{name: app, image: app, resources: {limits: {cpu: 500m}}, ports: [{containerPort: 80}]}]}}}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: WHO}
spec: {replicas: 0, selector: {matchLabels: {app: WHO}}, template: {metadata: {labels: {app: WHO}}, spec: {containers: [{name: app, image: app, resources: {limits: {cpu: 500m}}, ports: [{containerPort: 80}]}]}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: WHO}
spec:
  {selector: {matchLabels: {app: WHO}}, template: {metadata: {labels: {app: WHO}}, spec: {containers: [{name: app, image: app, resources: {limits: {cpu: 500m}}, ports: [{containerPort: 80}]}]}},
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: WHO}
spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: WHO}, behavior: {scaleDown: {selectPolicy: Min}}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: WHO}
spec: {schedule: "@daily", jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: WHO}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}}
---
apiVersion: certificates.k8s.io/v1
kind: CertificateSigningRequest
metadata: {name: WHO}
spec:
  signerName: none.example/a
  usages: [client auth]
  request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlITE1ITUNBUUF3RVRFUE1BMEdBMVVFQXd3R2MyRnRjR3hsTUZrd0V3WUhLb1pJemowQ0FRWUlLb1pJemowRApBUWNEUWdBRVNIRHltVWVyT2FCUVJzNi9VTU41bXNLa3FUbGlKajJ0UGNKcHpUY3pqME5iWnp6cTFKTUJRQkZ4CjNDdU1xVFVFS1lFbDNBSXQrbEsxTFprQW9IZ3hicUFBTUFvR0NDcUdTTTQ5QkFNQ0EwZ0FNRVVDSVFDNHQ2Z1UKZkFRYTVRTVF3WkwwQXhhR0p6Z2oxQmtiMVVmZFJFSklBM25VdndJZ1R1T1ZQMEp1NldkenowV0VLZUlUOS8wMgpMd0MvRTlsT2kzUmxwZEp1Q2c0PQotLS0tLUVORCBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0K
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: WHO}
spec: {holderIdentity: ann, renewTime: "2025-01-02T03:04:05.000006Z"}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: WHO}
addressType: IPv4
endpoints: [{addresses: [192.0.2.1]}]
ports: [{port: 80}]
---
apiVersion: events.k8s.io/v1
kind: Event
metadata: {name: newer-WHO}
eventTime: "2025-01-02T03:04:05.000006Z"
type: Normal
reason: Made
action: Make
reportingController: none.example/a
reportingInstance: a
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: WHO}
spec: {priorityLevelConfiguration: {name: WHO}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: WHO}
spec: {type: Limited, limited: {limitResponse: {type: Reject}}}
---
apiVersion: networking.k8s.io/v1
kind: IPAddress
metadata: {name: 192.0.2.NUMBER}
spec: {parentRef: {resource: nothings, name: WHO}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: WHO}
spec: {defaultBackend: {service: {name: WHO, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: WHO}
spec: {controller: none.example/a}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: WHO}
spec: {podSelector: {}, ingress: [{ports: [{port: 80}]}]}
---
apiVersion: networking.k8s.io/v1
kind: ServiceCIDR
metadata: {name: WHO}
spec: {cidrs: [10.9NUMBER.0.0/24]}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: WHO}
handler: runc
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: WHO}
spec: {minAvailable: 50%, selector: {matchLabels: {app: WHO}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: WHO}
rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: WHO}
subjects: [{kind: User, name: ann}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: WHO}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: WHO}
rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: WHO}
subjects: [{kind: User, name: ann}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: WHO}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: WHO}
spec: {selectors: [{cel: {expression: "device.driver == 'none.example'"}}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: WHO}
spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: WHO}}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: WHO}
spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: WHO}}]}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: WHO}
spec: {driver: none.example, allNodes: true, pool: {name: a, resourceSliceCount: 1}, devices: [{name: gpu}]}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: WHO}
value: 10
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: WHO}
spec: {}
---
apiVersion: storage.k8s.io/v1
kind: CSINode
metadata: {name: WHO}
spec: {drivers: [{name: none.example, nodeID: a}]}
---
apiVersion: storage.k8s.io/v1
kind: CSIStorageCapacity
metadata: {name: WHO}
storageClassName: WHO
capacity: 1Ti
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: WHO}
provisioner: none.example
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: WHO}
spec: {attacher: none.example, nodeName: WHO, source: {persistentVolumeName: WHO}}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata: {name: WHO}
driverName: none.example
parameters: {speed: fast}
