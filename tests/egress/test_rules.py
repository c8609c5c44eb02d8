"""The real squid, in a container whose only network is a loopback with the site on it."""

import contextlib

import pytest

from noeta_sandbox.egress import proxy
from noeta_sandbox.engines.docker import image
from noeta_sandbox.settings.hosts import parse_egress
from tests.support.providers import eventually

PUBLIC = "203.0.113.7"
PRIVATE = {
    "ten.test": "10.7.7.7",
    "cgnat.test": "100.64.7.7",
    "link.test": "169.254.7.7",
    "docker.test": "172.20.7.7",
    "home.test": "192.168.7.7",
}
NAMES = [
    *(f"{name}:{address}" for name, address in PRIVATE.items()),
    *(f"{name}:{PUBLIC}" for name in ("a.test", "x.a.test", "y.x.a.test", "xa.test")),
    f"xn--bcher-kva.test:{PUBLIC}",
    "loop.test:127.0.0.1",
    "zero.test:0.0.0.0",
    "mapped.test:::ffff:10.7.7.7",
    "six.test:::1",
]
OK, UNLISTED, IS_PRIVATE = "Hello from the site", "is not in this", "leads to a private address"


@pytest.fixture(scope="module")
def site(start_site):
    return start_site(
        [PUBLIC, *PRIVATE.values()],
        network_mode="none",
        cap_add=["NET_ADMIN"],
        extra_hosts=NAMES,
        dns=["127.0.0.1"],
        dns_search=["."],
        sysctls={"net.ipv6.conf.lo.disable_ipv6": "0"},
    )


@pytest.fixture
def through(docker_engine, site):
    """Starts the proxy for a list, and returns a function that fetches through it."""
    api = docker_engine

    def fetch(*arguments):
        command = ["curl", "-sig", "-m", "20", "-x", f"127.0.0.1:{proxy.PORT}", *arguments]
        return api.exec_start(api.exec_create(site, command)).decode()

    with contextlib.ExitStack() as stack:

        def start(hosts):
            program = proxy.program(parse_egress(hosts))
            container = api.create_container(
                image.default_tag(),
                entrypoint=program.command,
                environment=program.env,
                user=proxy.USER,
                host_config=api.create_host_config(
                    network_mode=f"container:{site}",
                    read_only=True,
                    tmpfs={"/tmp": "mode=1777"},
                    cap_drop=["ALL"],
                ),
            )
            stack.callback(api.remove_container, container, force=True)
            api.start(container)
            eventually(lambda: fetch(f"http://{PUBLIC}:8001"))
            # squid drops a value that it dislikes, and only warns.
            assert b"WARNING" not in api.logs(container), api.logs(container).decode()
            return fetch

        yield start


def check(fetch, expected):
    replies = {url: fetch(*url.split()) for url in expected}
    assert {url: reply for url, reply in replies.items() if expected[url] not in reply} == {}


def test_names_wildcards_and_ports(through):
    check(
        through("*.a.test xa.test:8000 Bücher.test.:*"),
        {
            "x.a.test": OK,
            "Y.X.a.test.": OK,
            "-k https://x.a.test": OK,
            "a.test": UNLISTED,
            "xa.test": UNLISTED,
            "x.a.test:8000": UNLISTED,
            "-p x.a.test:8000": "403",
            "xa.test:8000": OK,
            "xn--bcher-kva.test:8001": OK,
            PUBLIC: UNLISTED,
            "ftp://x.a.test:80/": UNLISTED,
            "x.a.test/squid-internal-mgr/info": "403",
        },
    )


def test_no_name_or_spelling_leads_to_a_private_address(through):
    hosts = [*PRIVATE, *PRIVATE.values(), "loop.test", "zero.test", "mapped.test", "six.test"]
    hosts += ["[::1]", "[::ffff:10.7.7.7]"]
    expected = dict.fromkeys(hosts, IS_PRIVATE) | {"-p ten.test": "403"}
    check(through("*"), expected | {"a.test": OK, PUBLIC: OK, "a.test:8000": UNLISTED})


def test_an_allowed_address_opens_its_names_on_its_ports(through):
    check(
        through("ten.test:* home.test:* cgnat.test 10.0.0.0/8 10.7.0.0/16 192.168.7.7:8000"),
        {
            "ten.test:8001": OK,
            "10.7.7.7": OK,
            "10.7.7.7:8001": UNLISTED,
            "home.test:8000": OK,
            "home.test:8001": IS_PRIVATE,
            "cgnat.test": IS_PRIVATE,
        },
    )


def test_every_address_of_one_family_is_none_of_the_other_and_no_name(through):
    check(
        through("0.0.0.0/0:8000 [::/0]:80"),
        {"10.7.7.7:8000": OK, "10.7.7.7": UNLISTED, "[::1]:8000": UNLISTED, "a.test": UNLISTED},
    )


def test_dns_hears_only_of_allowed_names(through, docker_engine, site):
    check(
        through("absent.test 10.0.0.0/8"),
        {"secret.test": UNLISTED, "192.168.7.7": UNLISTED, "absent.test": "DNS has no address"},
    )
    asked = docker_engine.logs(site, stderr=False)
    assert b"absent" in asked
    assert b"secret" not in asked
    assert b"arpa" not in asked
