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
