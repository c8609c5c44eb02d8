# Room for 500 sandboxes of the default size, of which 100 run at once.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: noeta-sandboxes
  namespace: noeta-sandboxes
spec:
  hard:
    pods: "100"
    limits.cpu: "200"
    limits.memory: 400Gi
    persistentvolumeclaims: "500"
    requests.storage: 5000Gi
    services: "0"
