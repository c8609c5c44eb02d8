apiVersion: apps/v1
kind: Deployment
metadata:
  name: noeta-provisioner
  namespace: noeta-system
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: noeta-provisioner
  template:
    metadata:
      labels:
        app.kubernetes.io/name: noeta-provisioner
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: noeta-provisioner
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: noeta-provisioner
      containers:
        - name: provisioner
          image: noeta-sandbox-provisioner:0.2.0
          args: [serve, --host, 0.0.0.0, --port, "8080"]
          envFrom:
            - configMapRef: {name: noeta-provisioner}
          ports:
            - {name: http, containerPort: 8080}
          resources:
            # When a node's disk fills, pods that use more of it than they asked for are evicted first.
            requests: {cpu: 100m, memory: 256Mi, ephemeral-storage: 1Gi}
            limits: {cpu: "2", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Proxies send new connections here for a moment after the pod is deleted.
            preStop:
              exec: {command: [sleep, "3"]}
          volumeMounts:
            # The whole folder: a subPath mount would never see a rotated token.
            - {name: tokens, mountPath: /etc/noeta-sandbox, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # The operator makes this Secret. Its key `tokens` holds one token a line.
        - name: tokens
          secret: {secretName: noeta-provisioner-tokens}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: noeta-provisioner
  namespace: noeta-system
spec:
  selector:
    app.kubernetes.io/name: noeta-provisioner
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: noeta-provisioner
  namespace: noeta-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: noeta-provisioner
