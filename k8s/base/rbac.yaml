apiVersion: v1
kind: ServiceAccount
metadata:
  name: noeta-provisioner
  namespace: noeta-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: noeta-provisioner
  namespace: noeta-sandboxes
rules:
  # The sandboxes' records.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # Only these say why a volume or a pod's network does not come up.
  - apiGroups: [""]
    resources: [events]
    verbs: [get, list]
  # For `egress`. A pod's label changes with it.
  - apiGroups: [""]
    resources: [pods]
    verbs: [update]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, create, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: noeta-provisioner
  namespace: noeta-sandboxes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: noeta-provisioner
subjects:
  - kind: ServiceAccount
    name: noeta-provisioner
    namespace: noeta-system
