"""What a person would allow in the browser's own windows: a login, a certificate, the clipboard."""

from urllib.parse import quote

import pytest

from noeta_sandbox import BrowserError
from tests.browser.snapshots import index_of

SERVE_TLS = """
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=dev \
    -keyout tls.pem -out tls.pem 2>/dev/null
timeout 120 openssl s_server -accept 8443 -cert tls.pem -www >/dev/null 2>&1 &
until curl -sko /dev/null https://localhost:8443; do sleep 0.05; done
hostname -i
"""


@pytest.fixture
def private(shell, site):
    """The address of a page behind a password, on an origin that has been given none."""
    page = "<script>fetch('private?html=Data').then(r => r.text()).then(t => document.title = t)"
    port = int(shell("python3 site_server.py site"))
    return f"127.0.0.1:{port}/private?html={quote(page + '</script>')}"


def refused(browser, url):
    reply = browser.navigate(url)
    assert "HTTP 401" in reply
    return reply


def test_a_request_for_a_password_is_answered_through_an_element(own_browser, private):
    login = index_of(refused(own_browser, private), "Log in to http://127.0.0.1")
    with pytest.raises(BrowserError, match="with a colon"):
        own_browser.type(login, "ann")
    with pytest.raises(BrowserError, match="refused that login"):
        own_browser.type(login, "ann:wrong")
    reply = own_browser.type(index_of(own_browser.extract(), "Log in"), "ann:p@ss:word")
    page = own_browser.extract()
    assert "Title: Data" in page
    assert "Log in" not in page
    assert "p@ss" not in reply + page


def test_a_password_in_a_url_is_not_shown_and_stays_with_its_origin(own_browser, private, site):
    reply = own_browser.navigate(f"http://ann:p%40ss:word@{private}")
    assert "Title: Data" in reply
    assert "ss:word" not in reply + own_browser.extract()
    other_port = f"{site.url}/private?html=In"
    redirect = f"{private.partition('/')[0]}/redirect?to={other_port}"
    other_user = f"http://bob:wrong@{private}"
    for other in (other_port, redirect, private.replace("127.0.0.1", "localhost"), other_user):
        assert "Log in to" in refused(own_browser, other)
    with pytest.raises(BrowserError, match="not a URL") as error:
        own_browser.navigate("http://ann:secret@localhost:port/")
    assert "secret" not in str(error.value)


def test_a_self_signed_server_opens_on_loopback_alone(own_browser, shell):
    own_address = shell(SERVE_TLS).split()[0]
    for host in ("localhost", "127.0.0.1"):
        assert "HTTP 200" in own_browser.navigate(f"https://{host}:8443/")
    with pytest.raises(BrowserError, match="ERR_CERT_AUTHORITY_INVALID"):
        own_browser.navigate(f"https://{own_address}:8443/")


def test_what_a_page_copies_is_told_and_can_be_pasted(browser, visit):
    page = visit("""<button onclick="navigator.clipboard.writeText('a  b\\n[1] c')">Short</button>
        <button onclick="navigator.clipboard.writeText('x'.repeat(999) + 'End')">Long</button>
        <button onclick="navigator.clipboard.readText().then(alert)">Paste</button>""")
    assert r'clipboard now holds "a  b\n[1] c".' in browser.click(index_of(page, "Short"))
    pasted = browser.click(index_of(page, "Paste"))
    assert "a b [1] c" in pasted
    assert "clipboard" not in pasted
    assert "End" not in browser.click(index_of(page, "Long"))
    assert "xEnd" in browser.click(index_of(browser.extract(), "Read the clipboard"))


def test_another_site_can_copy_but_reads_the_clipboard_only_by_a_paste(own_browser, site):
    page = site.page("""<button onclick="navigator.clipboard.writeText('token')">Copy</button>
        <input aria-label=Field>""")
    # As secure as an HTTPS site, in Chromium's eyes.
    reply = own_browser.navigate(page.replace("127.0.0.1", "shop.localhost"))
    assert 'clipboard now holds "token"' in own_browser.click(index_of(reply, "Copy"))
    frame = "document.body.appendChild(document.createElement('iframe')).contentWindow"
    for script in (
        "navigator.clipboard.readText()",
        "navigator.clipboard.read()",
        f"{frame}.Clipboard.prototype.readText.call(navigator.clipboard)",
    ):
        with pytest.raises(BrowserError, match="NotAllowedError"):
            own_browser.evaluate(script)
    own_browser.click(index_of(reply, "Field"))
    assert own_browser.evaluate("document.execCommand('paste')") is False
    own_browser.press("Control+v")
    assert own_browser.evaluate("document.querySelector('input').value") == "token"


def test_a_typed_password_is_not_shown_where_the_page_logs_copies_or_sends_it(own_browser, site):
    page = own_browser.navigate(
        site.page("""<form><input type=password name=pw aria-label=Secret></form>
        <script>const typed = () => document.forms[0].pw.value</script>
        <button onclick="console.error(typed(), JSON.stringify([typed()]));
          navigator.clipboard.writeText(typed());
          fetch('/none?pw=' + encodeURIComponent(typed()))">Leak</button>""")
    )
    secret = 'tulip "7&'
    own_browser.type(index_of(page, "Secret"), secret)
    replies = [own_browser.click(index_of(page, "Leak")), own_browser.console()]
    assert 'clipboard now holds "(password)"' in replies[0]
    assert own_browser.evaluate("typed()") == secret
    replies += [own_browser.type(index_of(page, "Secret"), secret, submit=True)]
    for reply in [*replies, own_browser.extract()]:
        assert "?pw=(password)" in reply
        assert "tulip" not in reply
