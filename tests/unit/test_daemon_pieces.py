"""What the daemon does in pieces must equal what a library does at once."""

import asyncio
import io
import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from noeta_sandbox_tools.core.search import Pattern
from noeta_sandbox_tools.faces import large_json

repeatable = settings(derandomize=True, deadline=None, database=None, max_examples=150)
TEXT = st.lists(st.sampled_from(["a", "\\", '"', "\n", "é", "😀", "u", ',"content":"'])).map(
    "".join
)
PARTS = st.sampled_from(
    ["*", "**", "a", "link", "..", ".", "*.py", "[ab]", "?", "dangling", "x.py"]
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    top = tmp_path_factory.mktemp("glob") / "up/up/up/top"
    (top / "a/a/b").mkdir(parents=True)
    for name in ("x.py", ".hidden.py", "a/x.py", "a/a/b/x.py", "b"):
        (top / name).touch()
    (top / "link").symlink_to("a")
    (top / "a/dangling").symlink_to("nowhere")
    return top


@pytest.mark.skipif("sys.version_info >= (3, 12)", reason="pathlib's rules have changed since")
@repeatable
@given(st.lists(PARTS, max_size=3).map("/".join), st.sampled_from(["**", "*", "a", "*.py", "*/"]))
def test_a_glob_finds_what_pathlib_does(folder, start, end):
    pattern = f"{start or '.'}/{end}"
    found = filter(None, Pattern(pattern).matches(str(folder)))
    assert sorted(found) == sorted(map(str, folder.glob(pattern)))


@repeatable
@given(TEXT, TEXT, st.booleans(), st.integers(1, 20))
@pytest.mark.slow
def test_a_request_is_read_alike_wherever_it_is_cut(path, content, only_ascii, size):
    data = json.dumps({"file": path, "content": content, "n": 1}, ensure_ascii=only_ascii).encode()

    async def body():
        for start in range(0, len(data), size):
            yield data[start : start + size]

    request, text = SimpleNamespace(connection=SimpleNamespace(body=body)), io.BytesIO()
    rest = asyncio.run(large_json.request_without(request, "content", text))
    assert (rest, text.getvalue().decode()) == ({"file": path, "n": 1}, content)


@repeatable
@given(st.lists(st.binary(max_size=5) | TEXT.map(str.encode)))
@pytest.mark.slow
def test_a_reply_is_written_alike_wherever_it_is_cut(chunks):
    response = asyncio.run(large_json.stock_text({"n": 1}, "output", chunks))
    data = {"n": 1, "output": b"".join(chunks).decode(errors="replace")}
    assert json.loads(response.body) == {"success": True, "message": "ok", "data": data}
