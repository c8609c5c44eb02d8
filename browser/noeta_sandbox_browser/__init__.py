"""The sandbox's browser: one process that drives Chromium and answers the browser tools.

`tools` names the tools and `actions` has a module for each. `view` turns a page into text and
numbers, `page` talks to one tab, and `session` holds what spans tabs.
"""
