apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespaces.yaml
  - rbac.yaml
  - provisioner.yaml
  - quota.yaml
  - network-policies.yaml

# The name gets a hash of the content, so a changed setting rolls the provisioner out.
configMapGenerator:
  - name: noeta-provisioner
    namespace: noeta-system
    literals:
      - NOETA_SANDBOX_PROVIDER=kubernetes
      - NOETA_SANDBOX_NAMESPACE=noeta-sandboxes
      - NOETA_SANDBOX_IMAGE=noeta-sandbox:0.2.0
      - NOETA_SANDBOX_TOKEN_FILE=/etc/noeta-sandbox/tokens
      # Keep it in step with quota.yaml.
      - NOETA_SANDBOX_MAX_SANDBOXES=500
