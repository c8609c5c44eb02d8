name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    # It comes with Docker, kind and kubectl.
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # the tests upgrade from an earlier release

      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      - name: Make room for the images, which Docker and the cluster each hold
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet

      - name: Let Docker filter the traffic between containers
        run: sudo modprobe br_netfilter

      - name: Let the tests run the daemon in namespaces of its own
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0

      # The tests' own cluster needs root and micromamba, so kind takes its place.
      - name: Start a cluster
        run: |
          export KUBECONFIG="$RUNNER_TEMP/kubeconfig"
          kind create cluster --config .github/kind/cluster.yaml
          docker cp .github/kind/pods.conflist kind-control-plane:/etc/cni/net.d/
          kubectl wait --for condition=Ready node --all --timeout 3m
          kubectl -n local-path-storage rollout status deployment/local-path-provisioner --timeout 3m
          echo "NOETA_TEST_KUBECONFIG=$KUBECONFIG" >>"$GITHUB_ENV"
          echo "NOETA_TEST_CLUSTER_LOAD=kind load docker-image" >>"$GITHUB_ENV"

      - run: make test
