kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking:
  # kind's own plugin enforces NetworkPolicy, and the tests need one that does not: pods.conflist.
  disableDefaultCNI: true
  podSubnet: 10.244.0.0/16
kubeadmConfigPatches:
  - |
    kind: KubeletConfiguration
    # The tests set off fork bombs and memory hogs.
    podPidsLimit: 1024
    singleProcessOOMKill: true
