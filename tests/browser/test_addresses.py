def test_a_bare_host_and_a_path_open_as_in_an_address_bar(browser, site):
    url = site.file("two words.html", "<title>Found</title>")
    for spelling in (
        url.removeprefix("http://"),
        url.replace("http://127.0.0.1", "localhost"),
        "/workspace/site/two words.html",
    ):
        assert "Title: Found" in browser.navigate(spelling)
