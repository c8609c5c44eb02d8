apiVersion: v1
kind: Namespace
metadata:
  name: noeta-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Keep nothing else here: the provisioner can read every Secret in this namespace.
apiVersion: v1
kind: Namespace
metadata:
  name: noeta-sandboxes
  labels:
    pod-security.kubernetes.io/enforce: restricted
