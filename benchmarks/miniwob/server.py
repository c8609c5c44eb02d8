"""Serves MiniWoB++ in the sandbox: starts each task page's episode, and keeps its reward.

Runs as `python3 server.py FOLDER`, prints its port and detaches.
"""

import functools
import os
import sys
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

# The report is synchronous, so the server has it by the time the last action returns.
EPISODE = b"""<script>addEventListener("load", () => {
  const endEpisode = core.endEpisode;
  core.endEpisode = (...outcome) => {
    endEpisode(...outcome);
    const report = new XMLHttpRequest();
    report.open("POST", location.href, false);
    report.send(WOB_RAW_REWARD_GLOBAL);
  };
  Math.seedrandom(core.QueryString.seed);
  core.EPISODE_MAX_TIME = 600000;
  core.startEpisodeReal();
});</script>"""

rewards = {}


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/reward/"):
            self.reply(rewards.pop(self.path.removeprefix("/reward"), b"0"))
        elif urlsplit(self.path).query.startswith("seed="):
            self.reply(Path(self.translate_path(self.path)).read_bytes() + EPISODE)
        else:
            super().do_GET()

    def do_POST(self):
        rewards.setdefault(self.path, self.rfile.read(int(self.headers["Content-Length"])))
        self.reply(b"")

    def reply(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    handler = functools.partial(Handler, directory=sys.argv[1])
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    print(server.server_port, flush=True)
    if os.fork() == 0:
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, 1)
        os.dup2(nowhere, 2)
        server.serve_forever()
