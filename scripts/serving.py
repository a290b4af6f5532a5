"""Runs the engine as a server, for the scripts that measure it."""

import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Server:
    url: str
    pid: int


@contextmanager
def serving(engine: str, *flags: str) -> Iterator[Server]:
    """Runs the engine on a free port, and gives it once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [engine, "serve", *flags, "--listen", address]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            while not is_ready(f"http://{address}"):
                if server.poll() is not None:
                    raise SystemExit(f"this command failed: {' '.join(command)}")
                time.sleep(0.1)
            yield Server(f"http://{address}", server.pid)
        finally:
            server.terminate()


def is_ready(url: str) -> bool:
    try:
        urllib.request.urlopen(f"{url}/health", timeout=10).close()
    except OSError:
        return False
    return True
