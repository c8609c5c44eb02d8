"""Frames that a stock Chromium would move to a process of their own."""

from urllib.parse import urlencode

import pytest

from tests.browser.snapshots import index_of

INNER = """<span onclick="document.body.append('got it')">Send</span>"""


def cross_site(url):
    return url.replace("127.0.0.1", "localhost")


def click_inner(browser, reply):
    browser.click(index_of(reply, '"Send"'))
    assert "got it" in browser.extract()


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin-Agent-Cluster": "?1"},
        {"Content-Security-Policy": "sandbox allow-scripts"},
        {"Document-Isolation-Policy": "isolate-and-require-corp"},
        {
            "Cross-Origin-Opener-Policy": "same-origin",
            "Cross-Origin-Embedder-Policy": "require-corp",
            "Cross-Origin-Resource-Policy": "cross-origin",
        },
    ],
    ids=lambda headers: next(iter(headers)),
)
@pytest.mark.parametrize("page_too", [False, True], ids=["frame", "page-and-frame"])
def test_a_frame_that_asks_for_isolation_is_read(browser, site, headers, page_too):
    def served(html, headers):
        return f"{site.url}/echo?{urlencode({'html': html, **headers})}"

    outer = f'<iframe src="{cross_site(served(INNER, headers))}"></iframe>'
    click_inner(browser, browser.navigate(served(outer, headers if page_too else {})))


def test_frames_nested_across_sites_are_read(browser, site, visit):
    middle = cross_site(site.page(f"<iframe src={site.page(INNER)}></iframe>"))
    click_inner(browser, visit(f"<iframe width=500 height=300 src={middle}></iframe>"))


def test_a_frame_that_moves_to_another_site_is_still_read(browser, site, visit):
    first = site.page(f"<a href={cross_site(site.page(INNER))}>Onward</a>")
    browser.click(index_of(visit(f"<iframe src={first}></iframe>"), "Onward"))
    click_inner(browser, browser.extract())


def test_a_page_in_an_object_element_is_read(browser, site, visit):
    click_inner(browser, visit(f"<object data={cross_site(site.page(INNER))}></object>"))
