# Sourced by the cluster's scripts: where everything is.
# shellcheck shell=bash disable=SC2034 # its variables are for the scripts that source it
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

KUBERNETES_VERSION=1.34.3
PARTS=$PWD/scripts/cluster-parts
PROGRAMS=$CLUSTER/kubernetes-$KUBERNETES_VERSION
IMAGES=$CLUSTER/images
# Made anew at each start, so that nothing of a killed cluster is left to trip over.
RUN=$CLUSTER/run
CLUSTER_KUBECONFIG=$RUN/kubeconfig
CONTAINERD_SOCKET=$RUN/containerd.sock
CNI_PLUGINS=/usr/lib/cni
PAUSE_IMAGE=noeta-sandbox-pause:1
# kubelet kills whatever it finds in its cgroup, so it must not share one with another kubelet.
CGROUP=noeta-sandbox-cluster

NODE_NAME=test-node
HOST_LINK=noeta-cluster
NODE_LINK=uplink
HOST_ADDRESS=10.213.0.1
NODE_ADDRESS=10.213.0.2
POD_RANGE=10.214.0.0/22
SERVICE_RANGE=10.215.0.0/24
API_SERVICE_ADDRESS=10.215.0.1
# Requests a second. The defaults throttle a test that makes dozens of pods at once.
API_RATE=1000

kubectl() {
    "$PROGRAMS/bin/kubectl" --kubeconfig "$CLUSTER_KUBECONFIG" --cache-dir "$RUN/cache" "$@"
}
cgroup_roots() { findmnt --list --noheadings --types cgroup,cgroup2 --output TARGET; }
