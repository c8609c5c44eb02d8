"""The guest book that the demo's agent writes into its sandbox and runs there."""

from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

PAGE = Path(__file__).with_name("index.html")
GUESTS = Path(__file__).with_name("guests.txt")


class GuestBook(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        names = GUESTS.read_text().splitlines() if GUESTS.exists() else []
        guests = "".join(f"<li>Welcome, {escape(name)}!</li>" for name in names)
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(PAGE.read_text().replace("<!-- guests -->", guests).encode())

    def do_POST(self) -> None:
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        with GUESTS.open("a") as guests:
            print(form["name"][0], file=guests)
        self.send_response(303)
        self.send_header("Location", "/")
        self.end_headers()


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", 8000), GuestBook).serve_forever()
