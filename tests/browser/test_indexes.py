import random
import re

import pytest

from tests.browser.snapshots import index_of, lines_with, text_of

ROWS = "".join(
    f"<li><span>{name}</span> <button onclick='remove_(this)'>Delete</button>"
    for name in ("Ann", "Bob", "Cy")
)


def test_an_index_follows_its_element_when_the_page_changes(browser, visit):
    reply = visit(f"<ul>{ROWS}</ul><script>remove_ = (b) => b.parentNode.remove()</script>")
    browser.click(index_of(reply, "Ann"))
    assert index_of(browser.extract(), "Bob") == index_of(reply, "Bob")
    browser.click(index_of(reply, "Bob"))
    with pytest.raises(OSError, match="Extract again"):
        browser.click(index_of(reply, "Bob"))
    assert text_of(browser.extract()).endswith("\n\n- Cy Delete")


def test_a_button_reused_for_another_row_loses_its_index(browser, visit):
    reply = visit(f"""<ul>{ROWS}</ul><script>remove_ = () => {{
        const names = document.querySelectorAll("span");
        names[0].textContent = "Bob"; names[1].textContent = "Cy"; names[2].parentNode.remove();
        }}</script>""")
    browser.click(index_of(reply, "Ann"))
    with pytest.raises(OSError, match="Extract again"):
        browser.click(index_of(reply, "Bob"))
    assert index_of(browser.extract(), "Bob") > index_of(reply, "Cy")


def test_an_index_from_the_last_page_hits_nothing_on_this_one(browser, visit):
    page = "<button onclick=\"document.title = 'hit'\">Go</button>"
    old = index_of(visit(page), "<button>")
    assert index_of(visit(page), "<button>") != old
    with pytest.raises(OSError, match="Extract again"):
        browser.click(old)
    assert "Title: hit" not in browser.extract()


def test_an_index_never_given_out_is_refused(browser):
    with pytest.raises(OSError, match=r"no element \[999999\]"):
        browser.click(999_999)


def test_a_click_is_withheld_when_another_element_slips_under_the_mouse(browser, visit):
    reply = visit("""<style>button {position:absolute;top:0;left:0;width:90px}</style>
        <button onmousemove="trap.hidden = false">Safe</button>
        <button id=trap hidden onclick="document.title = 'hit'">Trap</button>""")
    with pytest.raises(OSError, match='covered by <button> "Trap"'):
        browser.click(index_of(reply, '<button> "Safe"'))
    snapshot = browser.extract()
    assert "Title: hit" not in snapshot
    assert lines_with(snapshot, '<button> "Trap"')


# Each shape of list, as a function from an item's name to its markup.
SHAPES = {
    "named": "`<button data-item='${n}'>Delete ${n}</button>`",
    "rows": "`<li><span>${n}</span> <button data-item='${n}'>Delete</button></li>`",
    "cards": "`<div><h3>${n}</h3><p>In stock <button data-item='${n}'>Delete</button></p></div>`",
    "flat": "`<span>${n}</span><button data-item='${n}'>Delete</button>`",
    "fields": "`<li><input value='${n}'><button data-item='${n}'>Delete</button></li>`",
    "long": "`<li>${'word '.repeat(30)}${n} <button data-item='${n}'>Delete</button></li>`",
}
SHUFFLING_LIST = """<div id=list></div><script>
    const patch = (node, model) => {
      if (node.nodeType === 3) return void (node.data === model.data || (node.data = model.data));
      for (const {name, value} of model.attributes) node.setAttribute(name, value);
      [...node.childNodes].slice(model.childNodes.length).forEach((child) => child.remove());
      [...model.childNodes].forEach((child, i) =>
        node.childNodes[i] ? patch(node.childNodes[i], child) : node.append(child));
    };
    const render = (how, names) => {
      const model = document.createElement("div");
      model.innerHTML = names.map((n) => SHAPE).join("");
      if (how === "rebuild") return list.replaceChildren(...model.childNodes);
      if (how === "reuse") return patch(list, model);
      const old = [...list.children];
      list.replaceChildren(...[...model.children].map((fresh) => {
        const at = old.findIndex((node) => node.isEqualNode(fresh));
        return at < 0 ? fresh : old.splice(at, 1)[0];
      }));
    };
    onhashchange = () => {
      const [when, how, ...names] = decodeURIComponent(location.hash.slice(1)).split(",");
      if (when === "now") render(how, names);
      else list.addEventListener("pointermove", () => render(how, names), {once: true});
    };
    list.onclick = ({target}) => (document.title = `hit ${target.dataset.item}.`);
    render("rebuild", ["Job 1", "Job 2", "Job 3"]);
    </script>"""


@pytest.mark.parametrize("shape", SHAPES)
def test_a_click_hits_the_listed_item_or_is_refused_however_the_list_changes(browser, site, shape):
    chance = random.Random(shape)
    url = site.page(SHUFFLING_LIST.replace("SHAPE", SHAPES[shape]))
    snapshot = browser.navigate(url)
    outcomes = set()
    for turn, how in enumerate(["reuse", "move", "reuse", "rebuild", "reuse", "reuse"]):
        lines = lines_with(snapshot, "<button>")
        place = chance.randrange(len(lines))
        [name] = re.findall(r"Job \d+", lines[place])
        others = chance.sample([f"Job {n}" for n in range(1, 13) if f"Job {n}" != name], 4)
        # The first turn leaves the item in place, and the third puts another there.
        others.insert({0: place, 2: (place + 1) % 4}.get(turn, chance.randrange(5)), name)
        when = "hover" if turn == 4 else "now"
        browser.navigate(f"{url}#{when},{how},{','.join(others)}")
        try:
            browser.click(index_of(lines[place]))
            outcome = "hit"
        except OSError as error:
            assert "Extract again" in str(error)
            outcome = "refused"
        before = re.search(r"Title: (.*)", snapshot)[1]
        snapshot = browser.extract()
        expected = f"hit {name}." if outcome == "hit" else before
        assert re.search(r"Title: (.*)", snapshot)[1] == expected
        outcomes.add(outcome)
    assert outcomes == {"hit", "refused"}


def test_a_second_click_does_not_delete_the_item_that_moved_up(browser, visit):
    reply = visit("""<div id=list onclick="
        [...list.children].forEach((b) => b.textContent = b.nextSibling?.textContent ?? 'Undo')"
        ><button>Delete Ann</button><button>Delete Bob</button><button>Delete Cy</button></div>""")
    browser.click(index_of(reply, "<button>", "Ann"))
    for name in ("Ann", "Bob"):
        with pytest.raises(OSError, match="Extract again"):
            browser.click(index_of(reply, "<button>", name))


def test_rows_that_read_alike_are_known_by_their_ids(browser, visit):
    rows = "".join(f"<li data-id={n}>Draft <button>Delete</button>" for n in (1, 2))
    reply = visit(
        f"""<ul onclick="for (const row of this.children) row.dataset.id++">{rows}</ul>"""
    )
    browser.click(index_of(reply, "Delete", "#1"))
    with pytest.raises(OSError, match="Extract again"):
        browser.click(index_of(reply, "Delete", "#2"))


def test_typing_into_a_row_leaves_the_rest_of_it_usable(browser, visit):
    rows = "".join(
        f"""<tr><td><input value={name}><td><input value={age}>
        <td><button onclick="document.title = '{name}'">Keep</button>"""
        for name, age in [("Ann", 30), ("Bob", 40)]
    )
    reply = visit(f"<table>{rows}</table>")
    browser.type(index_of(reply, 'value="Bob"'), "Rob")
    browser.type(index_of(reply, 'value="40"'), "41")
    browser.click(index_of(reply, "Keep", "Bob"))
    assert "Title: Bob" in browser.extract()


def test_counters_toggles_and_clocks_keep_their_indexes(browser, visit):
    rows = "".join(
        f"""<tr><td>{name}<td class=clock><td>1
        <td><button onclick="this.parentNode.previousSibling.innerText++">More</button>
        <button onclick="innerText = innerText === 'Pin' ? 'Unpin' : 'Pin'">Pin</button>"""
        for name in ("Ann", "Bob")
    )
    reply = visit(f"""<button onclick="this.innerText = 'Count ' + ++n">Count 0</button>
        <table>{rows}</table><script>n = 0; (tick = () => {{
          for (const cell of document.querySelectorAll(".clock"))
            cell.innerText = new Date().toISOString().slice(11, 23);
        }})(); setInterval(tick, 300)</script>""")
    assert 'now "Count 1"' in browser.click(index_of(reply, "Count"))
    for words in [("Count",), ("More", "Bob"), ("Pin", "Bob"), ("More", "Bob"), ("Pin", "Bob")]:
        browser.click(index_of(reply, *words))
    assert re.search(r"Count 2.*\| Bob .* \| 3 \| More Pin \|", browser.extract(), re.DOTALL)
