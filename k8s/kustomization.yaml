# An overlay cannot name a folder that holds it, so the objects are in base/.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
