"""A checkpoint's two replies: what the host refuses, and what the daemon says of a busy file."""

import hashlib
import os
import stat

import httpx
import pytest

from noeta_sandbox import ProtocolError
from noeta_sandbox.backends.local.intake import Intake
from noeta_sandbox.calls import surveys
from noeta_sandbox.store import manifest
from noeta_sandbox.store.artifacts import Artifacts
from noeta_sandbox.store.manifest import Entry
from noeta_sandbox.transport.link import Link
from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core import sending
from noeta_sandbox_tools.wire import routes, survey
from noeta_sandbox_tools.wire.survey import Part, part

FILE, FOLDER, LINK = stat.S_IFREG | 0o644, stat.S_IFDIR | 0o755, stat.S_IFLNK | 0o777
LIMIT = 1000
LATER = 10**9


def stamp(mode=FILE, size=0, names=1):
    return f"{mode} {size} 0 1:1 {names} 1"


def entry(path, mode=FOLDER, target="", **rest):
    return f"{stamp(mode, **rest)}\0{path}\0{target}\0".encode()


def page(*entries):
    return part(Part.PAGE, b"".join(entries))


def known(*entries):
    return part(Part.KNOWN_PAGE, survey.digest(b"".join(entries)))


def end(size=0, mode=FILE):
    return part(Part.SETTLED, stamp(mode, size).encode(), size)


@pytest.fixture
def objects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store") / "checkpoints/ledger"
    with Artifacts(lambda: folder).opened() as opened:
        yield opened


def surveyor(answer, limit=LIMIT):
    """`answer` gives a request's parts."""

    def reply(request):
        def frames():
            yield from (wire.frame(wire.DATA, piece) for piece in answer(request))
            yield wire.end_frame({})

        return httpx.Response(200, content=frames())

    return surveys.Surveyor(Link("sb-1", "key", httpx.MockTransport(reply), host=""), limit)


def take(objects, pages, files=b"", before=()):
    def answer(request):
        data = pages if request.url.path == routes.survey.path else files
        return (data[at : at + 7] for at in range(0, len(data), 7))

    return Intake(surveyor(answer), objects, "workspace", list(before)).run()


def test_the_host_names_content_itself_and_finds_the_holes(objects):
    files = part(Part.CONTENT, b"old") + part(Part.AGAIN) + part(Part.CONTENT, b"new", 2) + end(9)
    [seen] = take(objects, page(entry("d"), entry("d/f", FILE, size=9)), files)
    assert list(manifest.read_pages(objects, [seen.page])) == [
        Entry("d", FOLDER, 0),
        Entry("d/f", FILE, 0, 9, hashlib.sha256(b"new").hexdigest(), ((0, 2), (5, 4))),
    ]


NO_TREES = {
    **{repr(name): page(entry(name)) for name in ("", ".", "..", "/a", "a/", "a/b")},
    **{name: page(entry("a"), entry(name)) for name in ("a", "A", "a/..", "a//b", "a/b/c", "ab/c")},
    "below a link": page(entry("a", LINK, "/etc"), entry("a/b")),
    "below a file": page(entry("a", FILE)) + page(entry("a/b")),
    "back in a folder": page(entry("a"), entry("b"), entry("a/c")),
    "device": page(entry("a", stat.S_IFCHR)),
    "large mode": page(entry("a", FOLDER | 1 << 16)),
    "link to nothing": page(entry("a", LINK)),
    "file that names content": page(entry("a", FILE, hashlib.sha256(b"").hexdigest())),
    "long path": page(entry("a" * (survey.LONGEST_PATH + 1))),
    "long target": page(entry("a", LINK, "a" * 4096)),
    "long page": page(*(entry(f"{n:05}") for n in range(survey.LONGEST_PAGE + 1))),
    "negative size": page(entry("a", FILE, size=-1)),
    "empty page": page(),
    "cut short": page(entry("a"))[:-1],
    "page never sent": known(entry("a")),
    "unknown part": end(),
}


@pytest.mark.parametrize("pages", NO_TREES.values(), ids=NO_TREES)
def test_a_survey_that_is_no_tree_is_refused(objects, pages):
    with pytest.raises(ProtocolError, match="not valid"):
        take(objects, pages, end())


def test_known_pages_must_make_a_tree_too(objects):
    outer, inner, last = entry("a"), entry("a/b"), entry("z")
    before = take(objects, page(outer) + page(inner) + page(last))
    assert take(objects, known(outer) + known(inner), before=before) == before[:2]
    for pages in (
        known(inner),
        known(outer) * 2,
        known(last) + known(outer),
        page(entry("a", LINK, "/etc")) + known(inner),
    ):
        with pytest.raises(ProtocolError, match="not valid"):
            take(objects, pages, before=before)


NO_FILES = {
    "nothing": b"",
    "no end": part(Part.CONTENT, b"x"),
    "overlap": part(Part.CONTENT, b"xx") + part(Part.CONTENT, b"x", 1) + end(2),
    "beyond its size": part(Part.CONTENT, b"xx") + end(1),
    "a folder": end(mode=FOLDER),
    "one more": end() * 2,
    "for ever": part(Part.AGAIN) * survey.MAX_READINGS + end(),
}


@pytest.mark.parametrize("files", NO_FILES.values(), ids=NO_FILES)
def test_content_that_is_no_file_is_refused(objects, files):
    with pytest.raises(ProtocolError, match="not valid"):
        take(objects, page(entry("a", FILE)), files)


@pytest.mark.parametrize(("listed", "sent"), [(LIMIT + 1, 0), (0, LIMIT + 1)])
def test_a_file_beyond_the_limit_is_refused_as_listed_or_as_sent(objects, listed, sent):
    with pytest.raises(ProtocolError, match="max_archive_size"):
        take(objects, page(entry("a", FILE, size=listed)), end(sent))


@pytest.mark.parametrize(
    "limit", ["MAX_ENTRIES", "MAX_PAGES", "MAX_PAGE_BYTES", "MAX_SURVEY_BYTES", "MAX_ALL_HOLES"]
)
def test_each_count_has_a_limit(objects, monkeypatch, limit):
    pages = page(entry("a", FILE, names=2)) + page(entry("b", FILE, names=2))
    assert len(take(objects, pages, end(5))) == 2
    monkeypatch.setattr(surveys, limit, 1)
    with pytest.raises(ProtocolError, match="limit"):
        take(objects, pages, end(5))


def test_after_a_broken_connection_only_the_rest_is_asked_for(objects):
    asked = []

    def answer(request):
        asked.append(request.content)
        yield end()
        if len(asked) == 1:
            yield part(Part.CONTENT, b"half")
            raise httpx.ReadError("reset")

    found = surveyor(answer).files("workspace", ["a", "b"], objects.add)
    assert ([one.file.size for one in found], asked) == ([0, 0], [b"a\0b\0", b"b\0"])


def test_a_hard_link_in_a_tar_must_equal_an_earlier_file():
    first = Entry("a", FILE, 0, 1, "x")
    link = first._replace(path="b", first="a")
    manifest.check([first, link])
    for entries in ([link], [first, link._replace(content="y")]):
        with pytest.raises(ProtocolError, match="link to nothing"):
            manifest.check(entries)


def fetch(objects, path, age, meanwhile=lambda: None):
    """From the daemon's code, which reads `age` nanoseconds after the file's last change."""

    def answer(_):
        for piece in sending.files(str(path.parent), [path.name], began, ()):
            yield piece
            meanwhile()

    began = path.stat().st_ctime_ns + age
    asking = surveyor(answer, 2**30)
    [found] = asking.files("workspace", [path.name], objects.add)
    asking.warn_of_torn_files()
    return b"".join(objects.read(found.content)), found.is_settled


@pytest.fixture
def path(tmp_path):
    (tmp_path / "file").write_bytes(b"first")
    return tmp_path / "file"


@pytest.mark.parametrize(("age", "is_settled"), [(-LATER, False), (10**7, False), (LATER, True)])
def test_a_stamp_counts_only_once_the_clock_has_moved_on(objects, path, age, is_settled):
    assert fetch(objects, path, age) == (b"first", is_settled)


@pytest.mark.parametrize("age", [LATER, 100 * LATER])
def test_a_growing_log_is_taken_as_it_once_was(objects, path, age, caplog):
    def grow():
        with path.open("ab") as file:
            file.write(b".")

    content, is_settled = fetch(objects, path, age, grow)
    assert (content.rstrip(b"."), is_settled, caplog.text) == (b"first", False, "")


def test_a_file_that_is_rewritten_while_it_is_read_is_read_again(objects, path, caplog):
    path.write_bytes(b"a" * 3 * 1024**2)
    steps = [b"b" * 2 * 1024**2]
    content, _ = fetch(objects, path, LATER, lambda: steps and path.write_bytes(steps.pop()))
    assert (content == path.read_bytes(), caplog.text) == (True, "")


def test_a_file_that_never_rests_is_named(objects, path, caplog):
    def rewrite():
        path.write_bytes(os.urandom(path.stat().st_size + 1))

    assert not fetch(objects, path, LATER, rewrite)[1]
    assert "kept rewriting ['file']" in caplog.text
