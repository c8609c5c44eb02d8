"""Runs in a container: a page, a package index and a git repository, over HTTP and TLS.

Arguments: addresses that the container takes for its own, on its loopback.
"""

import fcntl
import http.server
import os
import socket
import ssl
import struct
import subprocess
import sys
import threading
import zipfile

SIOCSIFADDR = 0x8916
PREPARE = """
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=site \
    -addext 'subjectAltName=DNS:allowed.test,DNS:other.test' -keyout ../key.pem -out cert.pem
echo '<title>Site</title><p>Hello from the site</p>' >index.html
head -c 20000000 /dev/urandom >large && sha256sum <large >large.sum
git init -q ../source && cd ../source && echo cloned >README && git add README
git -c user.name=a -c user.email=a@a.test commit -qm first
git clone -q --bare . ../www/repo.git && git -C ../www/repo.git update-server-info
"""


def answer_names():
    """A DNS server that knows no name, and prints each that it is asked for."""
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 53))
        while True:
            query, client = server.recvfrom(512)
            print("asked", query[12:], flush=True)
            server.sendto(query[:2] + b"\x81\x83" + query[4:], client)


def main():
    for number, address in enumerate(sys.argv[1:]):
        with socket.socket() as control:
            name, packed = f"lo:{number}".encode(), socket.inet_aton(address)
            fcntl.ioctl(
                control, SIOCSIFADDR, struct.pack("16sH2x4s16x", name, socket.AF_INET, packed)
            )
    os.makedirs("/tmp/www/simple/tiny")
    os.chdir("/tmp/www")
    subprocess.run(["bash", "-ec", PREPARE], check=True)
    with zipfile.ZipFile("simple/tiny/tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('installed')")
        wheel.writestr("tiny-1.0.dist-info/METADATA", "Name: tiny\nVersion: 1.0\n")
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "../key.pem")
    for port in (80, 443, 8000, 8001):
        server = http.server.ThreadingHTTPServer(("", port), http.server.SimpleHTTPRequestHandler)
        if port == 443:
            server.socket = tls.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever).start()
    print("ready", flush=True)
    answer_names()


if __name__ == "__main__":
    main()
