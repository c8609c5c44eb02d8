"""`noeta-sandbox build --base`: the browser, added to a user's image."""

import json
import shlex
import uuid

import pytest
import trustme
from click.testing import CliRunner

from noeta_sandbox.cli import main
from noeta_sandbox.cli.trials.basics import browser
from noeta_sandbox.cli.trials.bench import Bench
from noeta_sandbox.engines import image_context
from noeta_sandbox.engines.docker import image
from noeta_sandbox.engines.docker.image import building, deriving
from noeta_sandbox.engines.docker.image.provenance import own_steps
from noeta_sandbox.errors import ImageError
from noeta_sandbox.settings import DockerSettings
from noeta_sandbox_tools.wire import ADDED_BROWSER
from tests.support.images import derived_image

# Each variable would break one of the bundle's programs, if it were heeded.
PROJECT = [
    "ENV PATH=/project/bin:/usr/bin:/bin PYTHONHOME=/absent NODE_OPTIONS=--require=/absent",
    "ENV FONTCONFIG_FILE=/absent PLAYWRIGHT_NODEJS_PATH=/absent",
    "WORKDIR /project",
    'ENTRYPOINT ["false"]',
    'CMD ["--serve"]',
    "USER 4321",
]
# The base has no program that could serve pages, so the bundle's Node.js does.
NODE = ADDED_BROWSER.removesuffix("start") + "site/playwright/driver/node"
SERVER = """
const answer = (request, response) => {
  response.setHeader("content-type", "text/html; charset=utf-8");
  response.end(decodeURIComponent(request.url.slice(1)));
};
const pem = process.argv[1];
require("http").createServer(answer).listen(8000, "127.0.0.1", () =>
  require("https").createServer({key: pem, cert: pem}, answer)
    .listen(8443, "127.0.0.1", () => console.log("ready")));
"""
PEM = trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes().decode()
SERVE = f"read < <(NODE_OPTIONS= {shlex.join([NODE, '-e', SERVER, '--', PEM])} 2>&1)"


def build(*arguments, **env):
    return CliRunner().invoke(main, ["build", *arguments], env=env)


def call(tool, **arguments):
    return {"name": f"browser_{tool}", "arguments": arguments}


def show(html):
    return call("navigate", url=f"http://127.0.0.1:8000/{html}")


def text(reply):
    return reply["content"][0]["text"]


@pytest.fixture(scope="module")
def base(docker_engine):
    with derived_image(docker_engine, *PROJECT, base=DockerSettings.load().base_image) as tag:
        yield tag


@pytest.fixture(scope="module")
def derived(docker_engine, base):
    ours = image.find(docker_engine, image.default_tag())
    done = build("--base", base)
    assert done.exit_code == 0, done.output
    [tag] = done.stdout.splitlines()
    assert image.find(docker_engine, image.default_tag()) == ours
    yield tag
    docker_engine.remove_image(tag)


@pytest.fixture(scope="module")
def bash(docker_engine, derived):
    def run(script):
        container = docker_engine.create_container(
            derived,
            entrypoint=["bash", "-euc", script],
            host_config=docker_engine.create_host_config(
                cap_drop=["ALL"], network_mode="none", init=True
            ),
        )
        try:
            docker_engine.start(container)
            status = docker_engine.wait(container)["StatusCode"]
            assert status == 0, docker_engine.logs(container).decode()
            return docker_engine.logs(container, stderr=False).decode()
        finally:
            docker_engine.remove_container(container, force=True)

    return run


@pytest.fixture(scope="module")
def browse(bash):
    """Talks to the browser as the daemon does."""

    def converse(*requests):
        output = bash(f"""
            {SERVE}
            printf '%s\\n' {shlex.join(map(json.dumps, requests))} |
                {ADDED_BROWSER} --workspace /tmp --state-dir /tmp/state
        """)
        return [json.loads(line) for line in output.splitlines()]

    return converse


def test_the_base_keeps_its_settings_and_gains_one_layer(docker_engine, base, derived):
    before, after = map(docker_engine.inspect_image, (base, derived))
    for key in ("Env", "User", "Entrypoint", "Cmd", "WorkingDir", "Labels"):
        assert after["Config"][key] == before["Config"][key]
    assert after["RootFS"]["Layers"][:-1] == before["RootFS"]["Layers"]


def test_prune_knows_the_added_layer_only_under_a_name_of_ours(docker_engine, derived):
    history = docker_engine.history(derived)
    assert [own_steps(history, named=named) for named in (True, False)] == [1, 0]


def test_commands_see_none_of_the_browsers_programs(bash):
    assert bash("command -v python3 node chromium-headless-shell || id -u") == "4321\n"


def test_a_sandbox_of_the_derived_image_has_the_five_browser_tools(provider, derived):
    page = "<input id=who><button onclick=\"document.body.append('Hello '+who.value)\">Go</button>"
    with provider.sandbox(image=derived) as box:
        assert box.run(SERVE).exit_code == 0
        box.browser.navigate(f"http://127.0.0.1:8000/{page}")
        box.browser.type(1, "Ada")
        box.browser.click(2)
        assert "Hello Ada" in box.browser.extract()
        assert box.browser.screenshot().startswith(b"\x89PNG")


def test_doctor_gives_the_added_chromium_the_age_of_ours(derived, monkeypatch):
    with Bench() as bench:
        ours = browser(bench)
    monkeypatch.setenv("NOETA_SANDBOX_IMAGE", derived)
    with Bench() as bench:
        assert browser(bench) == ours


def test_screenshots_draw_latin_chinese_and_emoji(browse):
    # Without a font, any two characters look the same: blank, or a box.
    glyphs = "AB中文😀🚀"
    replies = browse(*(step for g in glyphs for step in (show(f"<h1>{g}"), call("screenshot"))))
    pictures = {part["data"] for reply in replies for part in reply["content"] if "data" in part}
    assert len(pictures) == len(glyphs)


def test_https_works(browse):
    [reply] = browse(call("navigate", url="https://127.0.0.1:8443/"))
    assert "Status: HTTP 200" in text(reply)


def test_the_browser_loads_no_library_of_the_base(bash):
    mapped = bash(f"""
        coproc {ADDED_BROWSER} --workspace /tmp --state-dir /tmp/state
        echo {shlex.quote(json.dumps(call("screenshot")))} >&"${{COPROC[1]}}"
        read -r <&"${{COPROC[0]}}"
        for process in /proc/[0-9]*; do
            [[ $(readlink $process/exe) = /opt/* ]] || continue
            grep -o '/.*\\.so.*' $process/maps || :
        done
    """).split()
    assert any(path.endswith("/libnss3.so") for path in mapped)
    assert {path for path in mapped if not path.startswith("/opt/noeta-sandbox/browser/")} == set()


def test_a_tag_of_the_users_names_the_same_image(docker_engine, base, derived):
    tag = f"noeta-test:{uuid.uuid4().hex}"
    done = build("--base", base, "--tag", tag)
    assert done.stdout == f"{tag}\n", done.output
    try:
        assert image.find(docker_engine, tag) == image.find(docker_engine, derived)
    finally:
        docker_engine.remove_image(tag)


def test_packages_go_into_the_base_which_keeps_its_user(docker_engine, provider, base, derived):
    done = build("--base", base, "--apt", "hello")
    assert done.exit_code == 0, done.output
    [tag] = done.stdout.splitlines()
    try:
        assert tag != derived
        history = docker_engine.history(tag)
        assert len(history) - own_steps(history, named=True) == len(docker_engine.history(base))
        with provider.sandbox(image=tag) as box:
            done = box.run(f"hello; id -u; ls {ADDED_BROWSER}")
            assert done.stdout.decode().splitlines() == ["Hello, world!", "4321", ADDED_BROWSER]
    finally:
        docker_engine.remove_image(tag)


def test_the_tag_is_readable_and_follows_the_base_and_our_sources(monkeypatch):
    name = "registry.example:5000/team/python:3.12@sha256:" + "0" * 64
    tag = image_context.derived_tag(name, "one")
    assert tag.startswith("noeta-sandbox-browser:python-3.12-")
    assert image_context.derived_tag(name, "one") == tag != image_context.derived_tag(name, "two")
    assert len(image_context.derived_tag("a" * 200, "one").partition(":")[2]) <= 128
    monkeypatch.setattr(image_context, "default_tag", lambda: "noeta-sandbox:next")
    assert image_context.derived_tag(name, "one") != tag


@pytest.mark.parametrize(
    ("tag", "complaint"),
    [("Not A Tag", "name:tag"), (f"docker.io/library/{image.default_tag()}", "default image")],
)
def test_an_unusable_tag_is_refused(base, tag, complaint):
    done = build("--base", base, "--tag", tag)
    assert done.exit_code == 1
    assert complaint in done.stderr


def test_a_base_whose_triggers_would_change_it_is_refused(docker_engine, base):
    with derived_image(docker_engine, "ONBUILD RUN touch /changed", base=base) as triggered:
        done = build("--base", triggered)
    assert done.exit_code == 1
    assert "ONBUILD" in done.stderr


def test_the_base_setting_as_the_base_builds_the_default_image(docker_engine):
    done = build("--base", DockerSettings.load().base_image)
    assert done.stdout == f"{image.default_tag()}\n", done.output


def test_a_missing_default_image_is_built_from_the_setting_or_else_the_base(base, monkeypatch):
    tried = []

    def fail_to_build(api, settings, **options):
        tried.append((settings.base_image, settings.build_network))
        raise ImageError(f"{settings.base_image} is out of reach")

    monkeypatch.setattr(building, "default_tag", lambda: "noeta-test:absent")
    monkeypatch.setattr(building, "build", fail_to_build)
    monkeypatch.setattr(deriving, "build", fail_to_build)
    done = build("--base", base, "--network", "mine", NOETA_SANDBOX_BASE_IMAGE="setting")
    assert tried == [("setting", "mine"), (base, "mine")]
    assert "setting is out of reach" in done.stderr
