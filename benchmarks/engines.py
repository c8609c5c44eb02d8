"""Providers with a ledger of their own, which leave nothing behind."""

import contextlib
import os
import tempfile
from pathlib import Path

import noeta_sandbox
from tests.support.cluster import restricted_namespace
from tests.support.providers import cleaned_up

NO_CLUSTER = "NOETA_TEST_KUBECONFIG names no cluster"


def use_test_cluster():
    """Only a cluster that is named for tests, and never the current context."""
    if kubeconfig := os.environ.get("NOETA_TEST_KUBECONFIG"):
        os.environ["KUBECONFIG"] = kubeconfig
    return bool(kubeconfig)


@contextlib.contextmanager
def docker_provider(**settings):
    """Yields the provider and its `state_dir`."""
    with (
        tempfile.TemporaryDirectory() as state,
        cleaned_up(noeta_sandbox.DockerProvider, state_dir=state) as make,
    ):
        yield make(**settings), Path(state)


@contextlib.contextmanager
def kubernetes_provider(**settings):
    """Yields the provider and its namespace."""
    with (
        tempfile.TemporaryDirectory() as state,
        restricted_namespace() as namespace,
        cleaned_up(noeta_sandbox.KubernetesProvider, state_dir=state, namespace=namespace) as make,
    ):
        yield make(**settings), namespace
