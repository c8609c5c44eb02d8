"""Reads the browser's replies as a model would."""

import re

HEADING = "\n\n# Interactive elements\n"


def text_of(snapshot):
    return snapshot.partition(HEADING)[0]


def lines_with(reply, *words):
    lines = re.findall(r"^\[\d+\] .*", reply, re.MULTILINE)
    return [line for line in lines if all(word in line for word in words)]


def line_with(reply, *words):
    lines = lines_with(reply, *words)
    assert len(lines) == 1, f"{len(lines)} element lines have {words} in:\n{reply}"
    return lines[0]


def index_of(reply, *words):
    return int(line_with(reply, *words)[1:].partition("]")[0])


def all_parts(browser):
    parts = [browser.extract()]
    while lines_with(parts[-1], "Next part"):
        browser.click(index_of(parts[-1], "Next part"))
        parts.append(browser.extract())
    return parts
