# Argo's executor reports a step's outputs through this resource.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sanitizer-argo-executor
rules:
  - apiGroups: [argoproj.io]
    resources: [workflowtaskresults]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sanitizer-argo-executor
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sanitizer-argo-executor}
subjects:
  - {kind: ServiceAccount, name: sanitizer}
