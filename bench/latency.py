"""A proxy that puts a server on this machine some milliseconds away."""

import contextlib
import queue
import socket
import threading
import time
from collections.abc import Iterator
from urllib.parse import urlsplit


def relay(source: socket.socket, target: socket.socket, delay: float) -> None:
    """Bytes are under way together, as on a wire, so the delay does not limit their rate."""
    under_way: queue.Queue[tuple[float, bytes]] = queue.Queue()

    def deliver() -> None:
        with contextlib.suppress(OSError):
            while (packet := under_way.get())[1]:
                time.sleep(max(0, packet[0] - time.monotonic()))
                target.sendall(packet[1])
            target.shutdown(socket.SHUT_WR)

    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=deliver, daemon=True).start()
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            under_way.put((time.monotonic() + delay, data))
    under_way.put((0, b""))


@contextlib.contextmanager
def delayed(url: str, round_trip_ms: float) -> Iterator[str]:
    """Gives the URL with the proxy's port."""
    parts = urlsplit(url)

    def accept(listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, server = listener.accept()[0], socket.create_connection((parts.hostname, parts.port or 0))
                for ends in [(client, server), (server, client)]:
                    threading.Thread(target=relay, args=(*ends, round_trip_ms / 2000), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=(listener,), daemon=True).start()
        yield url.replace(f":{parts.port}/", f":{listener.getsockname()[1]}/")
