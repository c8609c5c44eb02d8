apiVersion: v1
kind: Namespace
metadata:
  name: noeta-sandboxes
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Served by volumes.py.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: host-folders
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
provisioner: example.com/host-folders
