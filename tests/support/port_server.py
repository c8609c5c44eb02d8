"""Runs in a sandbox. A connection's first line says what the server is to do with it."""

import asyncio
import hashlib
import socket
import struct

BLOCK = bytes(range(256)) * 256


async def serve(reader, writer):
    try:
        verb, _, argument = (await reader.readline()).decode().strip().partition(" ")
        match verb:
            case "echo":
                while data := await reader.read(2**18):
                    writer.write(data)
                    await writer.drain()
            case "send" | "reset":
                for _ in range(int(argument)):
                    writer.write(BLOCK)
                    await writer.drain()
                if verb == "reset":
                    await reader.read(1)
                    linger = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                    writer.get_extra_info("socket").setsockopt(*linger)
            case "hash":
                digest = hashlib.sha256()
                while data := await reader.read(2**18):
                    digest.update(data)
                writer.write(digest.digest())
            case "stall":
                writer.transport.pause_reading()
                await asyncio.sleep(600)
            case "record":
                await record(reader, writer, argument)
    except OSError:
        pass
    writer.close()


async def record(reader, writer, name):
    """Writes into a file how the client's stream ended."""
    writer.write(b".")
    try:
        await reader.read()
        ending = "end"
    except ConnectionResetError:
        ending = "reset"
    with open(name, "w") as file:
        file.write(ending)


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 8000, backlog=4096, limit=4096)
    print("listening", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
