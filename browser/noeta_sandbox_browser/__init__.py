"""The sandbox's browser: one process that drives Chromium and answers the browser tools.

`actions` has a module for each tool, and `tools` calls them. `view` turns a page into text and
numbers, `page` talks to one tab, and `session` holds what spans tabs.
"""
