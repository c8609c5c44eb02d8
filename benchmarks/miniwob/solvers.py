"""One script for each task. Each reads its instruction from the page, as a model would."""

import re

SOLVERS = {}


def solver(function):
    SOLVERS[function.__name__.replace("_", "-")] = function
    return function


def submit(page):
    page.click('<button> "Submit"')


def click_link_under_some_tab(page):
    [word] = page.read(r'click on the link "(.*)"')
    link = f'<span> "{word}"'
    for number in range(len(page.find("role=tab"))):
        if not page.find(link):
            page.click("role=tab", nth=number)
    page.click(link)


@solver
def click_button(page):
    [label] = page.read(r'Click on the "(.*)" button')
    page.click(f'<button> "{label}"')


@solver
def click_checkboxes(page):
    [labels] = page.read(r"Select (.*) and click Submit")
    if labels != "nothing":
        for label in labels.split(", "):
            page.click(f'checkbox "{label}"')
    submit(page)


@solver
def click_option(page):
    [label] = page.read(r"Select (.*) and click Submit")
    page.click(f'radio "{label}"')
    submit(page)


@solver
def click_dialog_2(page):
    [label] = page.read(r'labeled "(.*)"')
    page.click('<button> "Close"' if label == "x" else f'<button> "{label}"')


@solver
def click_tab_2(page):
    click_link_under_some_tab(page)


@solver
def click_link(page):
    [word] = page.read(r'Click on the link "(.*)"')
    page.click(f'<span> "{word}"')


@solver
def click_collapsible_2(page):
    click_link_under_some_tab(page)


@solver
def navigate_tree(page):
    [name] = page.read(r'named "(.*)"')
    while not page.find(f'> "{name}"'):
        page.click("expandable")
    page.click(f'> "{name}"')


@solver
def enter_text(page):
    [text] = page.read(r'Enter "(.*)" into')
    page.type(text, "<input> text")
    submit(page)


@solver
def enter_date(page):
    month, day, year = page.read(r"Enter (\d+)/(\d+)/(\d+) as the date")
    page.type(f"{year}-{month}-{day}", "<input> date")
    submit(page)


@solver
def choose_list(page):
    [label] = page.read(r"Select (.*) from the list")
    page.type(label, "<select>")
    submit(page)


@solver
def login_user(page):
    username, password = page.read(r'username "(.*)" and the password "(.*)" into')
    page.type(username, "<input>", '"Username"')
    page.type(password, "<input>", '"Password"')
    page.click('<button> "Login"')


@solver
def read_table(page):
    [key] = page.read(r"Enter the value of (.*) into")
    [value] = page.read(rf"\| {re.escape(key)} \| (.*) \|")
    page.type(value, "<input> text")
    submit(page)


@solver
def use_autocomplete(page):
    start, end = page.read(r'starts with "(.*?)"(?: and ends with "(.*?)")?')
    page.type(start, '"Tags:"')
    page.click(f'> "{start}', f'{end or ""}"')
    submit(page)


@solver
def search_engine(page):
    query, position = page.read(r'enter "(.*)" and press "Search", then find and click the (\d+)')
    page.type(query, "<input> text")
    page.click('<button> "Search"')
    remaining = int(position) - 1
    while remaining >= (shown := _count_results(page)):
        remaining -= shown
        page.click('<a> ">"')
    page.click("<a>", nth=remaining)


def _count_results(page):
    """The pager's links are digits and arrows; a result's is a word."""
    count = sum(bool(re.match(r'<a> "[A-Z][a-z]', line)) for line in page.find().values())
    if not count:
        raise LookupError("There are no results.")
    return count - len(page.find('<a> "First"')) - len(page.find('<a> "Last"'))


@solver
def email_inbox_delete(page):
    [sender] = page.read(r"Find the email by (.*) and click the trash icon")
    page.click("trash", f'in "{sender} ')


_WITH_FIVE_TOOLS = set(SOLVERS)


def _paragraphs(page):
    [text] = page.read(r"(?s)and click submit\.(.*?)Last reward")
    return [line for line in text.splitlines() if line.strip() not in ("", "Submit")]


@solver
def highlight_text(page):
    page.drag_at(*page.ends(_paragraphs(page)[0]))
    submit(page)


@solver
def highlight_text_2(page):
    [position] = page.read(r"in the (\d).. paragraph")
    page.drag_at(*page.ends(_paragraphs(page)[int(position) - 1]))
    submit(page)


@solver
def grid_coordinate(page):
    """Goes by where the points are, although their ids would give the answer away."""
    x, y = map(int, page.read(r"\((-?\d),(-?\d)\)"))
    points = page.boxes("<circle>")
    columns, rows = sorted({point.x for point in points}), sorted({point.y for point in points})
    page.click_at(columns[2 + x], rows[2 - y])


@solver
def ascending_numbers(page):
    """The numbers are covered up after the first click."""
    for x, y, to_x, _ in [page.ends(number) for number in "12345"]:
        page.click_at((x + to_x) / 2, y)


@solver
def drag_box(page):
    [small], [large] = page.boxes('<div> "s"'), page.boxes('<div> "L"')
    page.drag_at(small.x, small.y, large.x, large.y)
    submit(page)


@solver
def drag_shapes(page):
    [kind] = page.read(r"Drag all (\w+) into")
    tag = {"rectangles": "<rect>", "circles": "<circle>", "triangles": "<polygon>"}[kind]
    goal = max(page.boxes("<rect>"), key=lambda box: box.width)
    for shape in page.boxes("<"):
        if shape.name.startswith(tag) and shape != goal:
            page.drag_at(shape.x, shape.y, goal.x, goal.y)
    submit(page)


@solver
def resize_textarea(page):
    side, change = page.read(r"(width|height)\W+is\W+(smaller|larger)")
    [area] = page.boxes("<textarea>")
    x, y = area.x + area.width / 2 - 6, area.y + area.height / 2 - 6
    step = 20 if change == "larger" else -20
    page.drag_at(x, y, x + step * (side == "width"), y + step * (side == "height"))
    submit(page)


def _items(page):
    """The index of each item of a sortable list, by its text, in order."""
    items = page.find("<li>")
    return {re.search(r'"(.*?)"', line)[1]: index for index, line in items.items()}


def _move_item(page, name, position):
    items = _items(page)
    page.drag(items[name], list(items.values())[position])


@solver
def drag_items(page):
    name, where = page.read(r"Drag (\S+) (.*)\.")
    now = list(_items(page)).index(name)
    places = {"to the top": 0, "to the bottom": -1}
    places |= {"up by one position": now - 1, "down by one position": now + 1}
    _move_item(page, name, places[where] if where in places else int(where[len("to the ")]) - 1)


@solver
def drag_items_grid(page):
    name, where = page.read(r"Drag (\S+) (.*)\.")
    now = list(_items(page)).index(name)
    start = now if where.endswith("by one") else 4
    steps = {"top": -3, "up": -3, "bottom": 3, "down": 3, "left": -1, "right": 1}
    _move_item(page, name, start + sum(steps.get(word, 0) for word in where.split()))


@solver
def drag_sort_numbers(page):
    for position, number in enumerate(sorted(_items(page), key=int)):
        if list(_items(page))[position] != number:
            _move_item(page, number, position)
    submit(page)


BEYOND_FIVE_TOOLS = SOLVERS.keys() - _WITH_FIVE_TOOLS
