# Room for 500 sandboxes of the default size, of which 100 run at once.
# One with an `egress` setting also has a Service, and a second pod while it runs.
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
    services: "500"
    services.loadbalancers: "0"
    services.nodeports: "0"
