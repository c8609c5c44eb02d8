import re

import pytest

from tests.browser.snapshots import all_parts, index_of, lines_with, text_of

SDK_LIMIT = 30_000


def links(count):
    return "".join(f"<p id=p{n}><a href=/to/{n}>word{n}</a>" for n in range(count))


def words_in(text):
    return [int(n) for n in re.findall(r"word(\d+)", text)]


def test_parts_cover_the_page_with_text_and_elements_in_step(browser, site, visit):
    framed = site.page(links(900))
    visit(f"{links(600)}<iframe src={framed}></iframe>{links(5)}")
    parts = all_parts(browser)
    assert len(parts) > 2
    for part in parts:
        assert len(part) < SDK_LIMIT
        assert words_in(text_of(part)) == words_in("\n".join(lines_with(part, "<a>")))
    assert words_in("".join(map(text_of, parts))) == [*range(600), *range(900), *range(5)]


@pytest.mark.parametrize(
    "template", ["<p>{}</p>", "<pre>{}</pre>", "<table><td>{}</table>", "<textarea>{}</textarea>"]
)
def test_one_huge_text_is_split_without_loss(browser, visit, template):
    visit(template.format("\n".join(f"[1] word{n}" for n in range(6000))))
    parts = all_parts(browser)
    assert max(map(len, parts)) < SDK_LIMIT
    assert words_in("".join(map(text_of, parts))) == list(range(6000))


def test_previous_part_returns_to_the_same_text_and_numbers(browser, visit):
    visit(links(900))
    first = browser.extract()
    browser.click(index_of(first, "Next part"))
    browser.click(index_of(browser.extract(), "Previous part"))
    assert browser.extract() == first


def test_a_fragment_opens_the_part_that_it_points_to(browser, site):
    reply = browser.navigate(site.page(links(2000)) + "#p1500")
    assert words_in(reply)[0] == 1500
    browser.click(index_of(reply, "First part"))
    assert words_in(browser.extract())[0] == 0


def test_a_flood_of_dialogs_is_counted_rather_than_listed(browser, visit):
    reply = visit("<script>for (let n = 0; n < 40; n++) alert(n + 'x'.repeat(5000))</script>")
    assert len(reply) < 3000
    assert "more events like these" in reply
