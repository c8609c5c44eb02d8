import asyncio

from noeta_sandbox_tools.server.egress import _first_reply, _with_reason


def test_a_refusal_whose_page_comes_after_its_head_still_gives_its_reason():
    async def read():
        replies = asyncio.StreamReader()
        replies.feed_data(b"HTTP/1.1 403 Forbidden\r\nX-Squid-Error: 403:UNLISTED 0\r\n\r\n")
        asyncio.get_running_loop().call_later(0.01, replies.feed_data, b"Not listed.\n")
        return _with_reason(await _first_reply(replies))

    assert asyncio.run(read()).startswith(b"HTTP/1.1 403 Not listed.\r\n")
