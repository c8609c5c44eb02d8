# Your own registry and an Ingress. Copy this folder and replace the example.com and .net names.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base # or ../gke, ../gke-autopilot, ../eks, ../eks-auto, ../openshift
  - ingress.yaml
# components:
#   - ../../components/checkpoints

images:
  - name: noeta-sandbox-provisioner
    newName: registry.example.com/noeta-sandbox-provisioner
    newTag: 0.2.0

configMapGenerator:
  - name: noeta-provisioner
    namespace: noeta-system
    behavior: merge
    literals:
      - NOETA_SANDBOX_IMAGE=registry.example.com/noeta-sandbox:0.2.0
      # Keep this for as long as ingress.yaml has the wildcard, or that would publish /metrics.
      - NOETA_SANDBOX_PREVIEW_URL=https://*.preview.example.net
