"""Bundles one of these pages and serves it. Arguments: its source file, and the port."""

import subprocess
import sys
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PAGE = """<!doctype html><meta charset="utf-8"><title>App</title><link rel="icon" href="data:,">
<link rel="stylesheet" href="app.css"><div id="root"></div><script src="app.js"></script>"""


class Handler(SimpleHTTPRequestHandler):
    def do_PUT(self):
        Path("saved.part").write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
        Path("saved.part").rename("saved.json")
        self.send_response(204)
        self.end_headers()


source, port = sys.argv[1:]
Path("index.html").write_text(PAGE)
Path("app.css").touch()
options = ["--bundle", "--minify", "--jsx=automatic", "--loader:.ttf=dataurl", "--outfile=app.js"]
subprocess.run(["esbuild", source, *options], check=True)
ThreadingHTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()
