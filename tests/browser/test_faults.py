import pytest

from tests.browser.snapshots import index_of


@pytest.fixture(autouse=True)
def next_call_works(visit):
    yield
    assert "Title: Fine" in visit("<title>Fine</title>")


@pytest.mark.parametrize("url", ["", "not a url", "http://", "javascript:1", "http://[bad"])
def test_a_bad_url_is_refused(browser, url):
    with pytest.raises(OSError, match="Give a whole http://"):
        browser.navigate(url)


def test_a_refused_connection_is_named(browser, shell):
    free_port = "import socket; print(socket.create_server(('127.0.0.1', 0)).getsockname()[1])"
    port = shell(f'python3 -c "{free_port}"')
    with pytest.raises(OSError, match="ERR_CONNECTION_REFUSED"):
        browser.navigate(f"http://127.0.0.1:{port.strip()}/")


def test_an_error_status_is_reported_with_its_page(browser, site):
    assert "Status: HTTP 503" in browser.navigate(f"{site.url}/status?code=503")
    assert "# Sorry" in browser.extract()


def test_a_pdf_is_saved_rather_than_shown(browser, site):
    reply = browser.navigate(site.file("paper.pdf", "%PDF-1.4\n"))
    assert "/downloads/paper.pdf" in reply
    assert "cannot show a PDF" in reply


def test_a_page_that_never_finishes_shows_what_has_arrived(browser, site):
    assert "still loading" in browser.navigate(f"{site.url}/unfinished")
    assert "# First half" in browser.extract()


def test_a_link_to_a_server_that_never_answers_is_given_up(browser, visit):
    reply = visit("<title>Here</title><a href=/hang>Wait</a>")
    assert "did not answer" in browser.click(index_of(reply, "Wait"))
    assert "Title: Here" in browser.extract()


def test_an_endless_script_is_stopped_and_the_page_kept(browser, visit):
    reply = visit("<title>Here</title><button onclick='for (;;);'>Spin</button>")
    with pytest.raises(OSError, match="A script froze the page"):
        browser.click(index_of(reply, "Spin"))
    assert "Title: Here" in browser.extract()


def test_a_crashed_page_is_reported(browser, visit, shell):
    button = index_of(visit("<button>Old</button>"), "Old")
    shell("pkill -9 -f -- '--type=[r]enderer'")
    with pytest.raises(OSError, match="crashed"):
        browser.click(button)


@pytest.mark.parametrize("victim", ["[c]hromium", "[r]un-driver"])
def test_cookies_and_indexes_outlive_a_crash(browser, site, visit, shell, victim):
    value = victim.replace("[", "").replace("]", "")
    browser.navigate(f"{site.url}/set-cookie?value={value}")
    old = index_of(visit("<button>Old</button>"), "Old")
    shell(f"pkill -9 -f '{victim}'")
    assert "was restarted" in browser.navigate(f"{site.url}/cookie")
    assert f"visitor={value}" in browser.extract()
    assert index_of(visit("<button>New</button>"), "New") > old
    with pytest.raises(OSError, match="Extract again"):
        browser.click(old)


def test_navigating_away_from_a_page_that_froze_between_calls_works(browser, site, visit, shell):
    visit("""<script>(async () => {
        while (!(await fetch("/freeze-now")).ok) await new Promise((go) => setTimeout(go, 1100));
        const report = new XMLHttpRequest();
        report.open("GET", "/touch?name=frozen", false);
        report.send();
        for (;;);
        })()</script>""")
    site.file("freeze-now", "")
    shell("until [ -e site/frozen ]; do sleep 0.05; done")
    assert "previous page was not responding" in visit("<p>Next")


def test_navigating_to_a_server_that_never_answers_is_given_up(browser, site):
    with pytest.raises(OSError, match="did not answer in 20 s"):
        browser.navigate(f"{site.url}/hang")


def test_an_endless_script_during_the_load_is_stopped(visit):
    with pytest.raises(OSError, match="A script froze the page"):
        visit("<p>Start<script>for (;;);</script>")


def test_a_crash_in_the_middle_of_a_call_is_reported(browser, visit, shell):
    reply = visit("""<button onclick="fetch('/touch?name=clicked').then(() => location = '/hang')"
        >Go</button>""")
    killer = "until [ -e site/clicked ]; do sleep 0.05; done; pkill -9 -f '[c]hromium'"
    shell(f"({killer}) >/dev/null 2>&1 &")
    with pytest.raises(OSError, match="Chromium crashed"):
        browser.click(index_of(reply, '"Go"'))
