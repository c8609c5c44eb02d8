"""The test site: serves a folder on loopback, plus a few routes that misbehave.

Runs inside the sandbox as `python3 site_server.py FOLDER`, prints its port and detaches.
"""

import functools
import os
import sys
import threading
from base64 import b64encode
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar
from urllib.parse import parse_qsl, urlsplit


class Handler(SimpleHTTPRequestHandler):
    extensions_map: ClassVar = {".html": "text/html; charset=utf-8"}

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if url.path == "/hang":
            threading.Event().wait()
        elif url.path == "/unfinished":
            self.reply("<h1>First half</h1>" + " " * 4096)
            threading.Event().wait()
        elif url.path == "/slow":
            threading.Event().wait(float(query["seconds"]))
            self.reply(query["text"])
        elif url.path == "/echo":
            self.reply(query.pop("html"), headers=query)
        elif url.path == "/status":
            self.reply("<h1>Sorry</h1>", status=int(query["code"]))
        elif url.path == "/attachment":
            disposition = f'attachment; filename="{query["name"]}"'
            self.reply("a,b\n", headers={"Content-Disposition": disposition})
        elif url.path == "/set-cookie":
            self.reply("Set", headers={"Set-Cookie": f"visitor={query['value']}; HttpOnly"})
        elif url.path == "/touch":
            Path(self.directory, query["name"]).touch()
            self.reply("")
        elif url.path == "/private":
            if self.headers["Authorization"] == f"Basic {b64encode(b'ann:p@ss:word').decode()}":
                self.reply(query["html"])
            else:
                self.reply("Who?", status=401, headers={"WWW-Authenticate": 'Basic realm="r"'})
        elif url.path == "/redirect":
            self.reply("", status=302, headers={"Location": query["to"]})
        elif url.path == "/cookie":
            self.reply(f"Cookie: {self.headers['Cookie']}")
        else:
            super().do_GET()

    def reply(self, body, status=200, headers=None):
        self.send_response(status)
        for name, value in {"Content-Type": "text/html; charset=utf-8", **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())


if __name__ == "__main__":
    handler = functools.partial(Handler, directory=sys.argv[1])
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    print(server.server_port, flush=True)
    if os.fork() == 0:
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, 1)
        os.dup2(nowhere, 2)
        server.serve_forever()
