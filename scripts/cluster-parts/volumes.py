"""The test cluster's volume provisioner: an empty folder for each claim, for the claim's life."""

import shutil
import sys
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

from kubernetes import client, config, watch

STORAGE_CLASS = "host-folders"


@contextmanager
def tolerating(status):
    try:
        yield
    except client.ApiException as error:
        if error.status != status:
            raise


def provide(api, claim, folder):
    folder.mkdir(exist_ok=True)
    # kubelet does not apply a pod's fsGroup to a hostPath volume.
    folder.chmod(0o777)
    volume = {
        "metadata": {"name": folder.name},
        "spec": {
            "storageClassName": STORAGE_CLASS,
            "accessModes": claim.spec.access_modes,
            "capacity": claim.spec.resources.requests,
            "hostPath": {"path": str(folder), "type": "Directory"},
            "claimRef": {
                "namespace": claim.metadata.namespace,
                "name": claim.metadata.name,
                "uid": claim.metadata.uid,
            },
        },
    }
    with tolerating(HTTPStatus.CONFLICT):
        api.create_persistent_volume(volume)


def reclaim(api, folder):
    shutil.rmtree(folder, ignore_errors=True)
    with tolerating(HTTPStatus.NOT_FOUND):
        api.delete_persistent_volume(folder.name)


def main(kubeconfig, root):
    api = client.CoreV1Api(config.new_client_from_config(kubeconfig))
    for event in watch.Watch().stream(api.list_persistent_volume_claim_for_all_namespaces):
        claim = event["object"]
        folder = Path(root, f"pvc-{claim.metadata.uid}")
        if claim.spec.storage_class_name != STORAGE_CLASS:
            continue
        if event["type"] == "DELETED":
            reclaim(api, folder)
        elif not claim.spec.volume_name:
            provide(api, claim, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
