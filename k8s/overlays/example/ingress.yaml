apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: noeta-provisioner
  namespace: noeta-system
  annotations:
    # Workspaces and command output are streamed, and may be of any size.
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "600"
spec:
  ingressClassName: nginx
  tls:
    - hosts: [sandboxes.example.com]
      secretName: noeta-provisioner-tls
  rules:
    - host: sandboxes.example.com
      http:
        paths:
          # Not /, which would publish /metrics.
          - path: /v1
            pathType: Prefix
            backend:
              service:
                name: noeta-provisioner
                port: {name: http}
          - path: /sandboxes
            pathType: Prefix
            backend:
              service:
                name: noeta-provisioner
                port: {name: http}
