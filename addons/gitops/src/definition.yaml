metadata: {name: gitsyncs.keelson.dev}
spec:
  group: keelson.dev
  scope: Namespaced
  names: {kind: GitSync, plural: gitsyncs}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Revision, type: string, jsonPath: .spec.revision}
    - {name: Commit, type: string, jsonPath: .status.commit}
    - {name: Synced, type: string, jsonPath: '.status.conditions[?(@.type=="Synced")].reason'}
    - {name: Healthy, type: string, jsonPath: '.status.conditions[?(@.type=="Healthy")].status'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: Keeps objects as a folder of a Git repository has them.
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            required: [repository, serviceAccountName]
            properties:
              repository: {description: Its URL., type: string, minLength: 1}
              revision:
                description: A branch, a tag, or a commit in full.
                type: string
                default: HEAD
                pattern: '^\w[^\s:*]*$'
              path: {description: 'A folder of manifests, a kustomization or a Helm chart.', type: string, default: .}
              serviceAccountName: {description: Who applies the objects., type: string, minLength: 1}
              secretName: {description: A Secret with the repository's username and password., type: string}
              intervalSeconds: {description: How often to fetch., type: integer, minimum: 1, maximum: 86400, default: 60}
              prune: {description: Whether to delete what has left the repository., type: boolean, default: true}
              repair: {description: Whether to undo others' changes between commits., type: boolean, default: false}
              suspend: {description: Whether to do nothing., type: boolean, default: false}
              values: {description: A chart's values., type: object, x-kubernetes-preserve-unknown-fields: true}
          status: {type: object, x-kubernetes-preserve-unknown-fields: true}
