"""The pages against the product. Each Python block runs as written, but for the names in it.

A block must stand alone, except that it may use `llm` and the folders that `project` makes.
The README, the quick start and the guides are followed whole: see `tests/support/reader.py`.
"""

import contextlib
import re
import uuid

import pytest
import trustme
from noeta.sdk import SandboxSpec

from noeta_sandbox import DockerProvider, Sandbox
from noeta_sandbox.api.provider import Provider
from noeta_sandbox.engines.image_context import default_tag
from tests.support.cluster import kubectl, load_into_cluster, restricted_namespace
from tests.support.images import users_image
from tests.support.model_server import serving
from tests.support.pages import PAGES, WALKTHROUGHS, blocks
from tests.support.provisioners import free_port, running
from tests.support.reader import follow
from tests.support.sessions import END, Model, bash

EXAMPLES = [
    block
    for page in PAGES
    for block in blocks(page)
    if block.language == "python" and not block.file_name
]


def destroy_all(state_dir):
    with DockerProvider(state_dir=state_dir) as provider:
        left = [record.id for record in provider._backend.ledger.live()]
        for sandbox_id in left:
            provider.destroy(sandbox_id)
    return left


@pytest.fixture(scope="module")
def provisioner(docker_engine, tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("provisioner"), trustme.CA()
    authority.cert_pem.write_to_path(ca_file := folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := folder / "server.pem"
    )
    with running({"ca_file": ca_file}, state_dir=folder, tls_cert=pem, tls_key=pem) as server:
        yield server, ca_file


@pytest.fixture
def project(docker_engine, tmp_path, state_dir, monkeypatch):
    """The reader's current folder, and a ledger that is emptied afterwards."""
    for folder in (".git", "project"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NOETA_SANDBOX_STATE_DIR", str(state_dir))
    yield tmp_path
    destroy_all(state_dir)


@pytest.fixture
def with_stand_ins(request, docker_engine, monkeypatch):
    """Starts what a block needs, and puts its names in place of the block's."""

    def replace(code):
        on_cluster = "KubernetesProvider(" in code

        def image(match):
            if "noeta-sandbox:" in match[1]:
                return f'image="{default_tag()}"'
            tag = users_image(docker_engine, "no-python")
            if on_cluster:
                load_into_cluster(tag)
            return f'image="{tag}"'

        if on_cluster:
            request.getfixturevalue("cluster")
            namespace = stack.enter_context(restricted_namespace())
            monkeypatch.setenv("NOETA_SANDBOX_NAMESPACE", namespace)
            code = re.sub(r'namespace="[^"]+"', f'namespace="{namespace}"', code)
        if "RemoteProvider(" in code:
            server, ca_file = request.getfixturevalue("provisioner")
            monkeypatch.setenv("NOETA_SANDBOX_TOKEN", server.token)
            monkeypatch.setenv("NOETA_SANDBOX_URL", server.url)
            if "ca_file" not in code:  # the reader's certificate is from a public authority
                monkeypatch.setenv("NOETA_SANDBOX_CA_FILE", str(ca_file))
            code = re.sub(r'https://sandboxes\.example[^"]*', server.url, code)
            code = code.replace('"ca.pem"', f'"{ca_file}"')
        code = code.replace('runtime="runsc"', 'runtime="runc"')  # `make test-platforms` has runsc
        assert not re.findall(r"https?://(?!127\.0\.0\.1|localhost)\S+", code), "add a stand-in"
        return re.sub(r'\bimage="([^"]+)"', image, code)

    with contextlib.ExitStack() as stack:
        yield replace


@pytest.fixture
def unused_providers(project, with_stand_ins, monkeypatch):
    """Those that the block made and took no sandbox from. All are closed afterwards."""
    unused = []
    init, allocate = Provider.__init__, Provider.allocate

    def noting_init(self, *arguments, **named):
        init(self, *arguments, **named)
        stack.callback(self.close)
        unused.append(self)

    def noting_allocate(self, *arguments, **named):
        unused[:] = [provider for provider in unused if provider is not self]
        return allocate(self, *arguments, **named)

    with contextlib.ExitStack() as stack, monkeypatch.context() as patch:
        patch.setattr(Provider, "__init__", noting_init)
        patch.setattr(Provider, "allocate", noting_allocate)
        yield unused


@pytest.fixture
def commands_must_succeed(monkeypatch):
    run = Sandbox.run

    def checked(self, command, **named):
        result = run(self, command, **named)
        assert (result.exit_code, result.timed_out) == (0, False), (command, result)
        return result

    monkeypatch.setattr(Sandbox, "run", checked)


@pytest.mark.usefixtures("commands_must_succeed")
@pytest.mark.parametrize("block", EXAMPLES, ids=str)
def test_a_python_example_runs(block, project, with_stand_ins, unused_providers):
    llm = Model(
        ("Write", {"file_path": "/workspace/index.html", "content": "<title>Landing</title>"}),
        bash("uname -n"),
        *[("browser_navigate", {"url": "/workspace/index.html"})] * ('"browser"' in block.code),
    )
    if "rm -rf *" in block.code:  # in the second turn, so only a rewind leaves index.html
        llm.steps += [END, bash("rm -rf * && test ! -e index.html")]
    calls = len(list(filter(None, llm.steps)))
    names = {"__name__": "__main__", "llm": llm}
    source = "\n" * block.line + with_stand_ins(block.code)

    exec(compile(source, block.page, "exec"), names)

    if re.search(r"\bllm\b", block.code):
        assert [result.success for result in llm.results] == [True] * calls, llm.texts
        assert llm.texts[1] == "sandbox"
        assert (project / "index.html").exists() == ("workspace_dir" in block.code)
    # Where a block only sets something up, do what its reader would do next.
    for spec in (value for value in names.values() if isinstance(value, SandboxSpec)):
        with Sandbox(DockerProvider().allocate("reader", spec)) as box:
            box.run("true")
    for provider in list(unused_providers):
        if not re.search(r"with \w+Provider\(|\.close\(\)", block.code):
            with provider.sandbox() as box:
                box.run("true")


@pytest.mark.parametrize("page", WALKTHROUGHS, ids=lambda page: page.name)
def test_a_walkthrough_prints_what_it_shows(page, request, docker_engine, tmp_path, state_dir):
    text, left = page.read_text("utf-8"), []
    stand_ins = {r"\b8080\b": str(free_port())}
    variables = {"NOETA_SANDBOX_STATE_DIR": str(state_dir), "no_proxy": "127.0.0.1"}
    with contextlib.ExitStack() as stack:
        stack.callback(lambda: left.extend(destroy_all(state_dir)))
        if "server-state" in text:
            stack.callback(lambda: left.extend(destroy_all(tmp_path / "server-state")))
        if "kubectl create namespace agents" in text:
            request.getfixturevalue("cluster")
            namespace = f"noeta-test-{uuid.uuid4().hex[:8]}"
            stack.callback(
                kubectl, "delete", "namespace", namespace, "--ignore-not-found", "--wait=false"
            )
            stand_ins |= {r"\bagents\b": namespace, r"registry\.example\.com/\S+": default_tag()}
        if "AnthropicProvider()" in text:
            model = stack.enter_context(serving([bash("touch hours.html")]))
            stand_ins[r"AnthropicProvider\(\)"] = f"AnthropicProvider(base_url={model.url!r})"
            variables["ANTHROPIC_API_KEY"] = "test-key"

        follow(page, tmp_path, stand_ins, variables)

    assert left == [], "the page leaves its reader with sandboxes"
