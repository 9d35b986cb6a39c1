"""A PostgreSQL server that a test may restart, and a relay that loses a server's replies."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from tests.conftest import service

PASSWORD = "CANARY-right"


class OwnPostgres:
    def __init__(self, folder):
        self._folder = folder
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"postgresql://praval:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self._is_running = False
        with open(f"{folder}/password", "w") as file:
            file.write(PASSWORD)
        self._run(
            "initdb", "-U", "praval", "-A", "password", "--pwfile", "password", "-E", "UTF8", "--no-sync"
        )

    def _run(self, program, *arguments):
        user = "nobody" if os.getuid() == 0 else None  # PostgreSQL refuses to run as root.
        command = [f"{service('postgres-bin')}/{program}", "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, user=user, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        if not self._is_running:
            self._run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {self.port} -k {self._folder}")
            self._is_running = True

    def stop(self, mode="fast"):
        if self._is_running:
            self._run("pg_ctl", "stop", "-m", mode)
            self._is_running = False


@contextmanager
def own_postgres():
    with tempfile.TemporaryDirectory() as folder:
        if os.getuid() == 0:
            shutil.chown(folder, "nobody")
        server = OwnPostgres(folder)
        try:
            yield server
        finally:
            server.stop("immediate")


class Relay:
    """Passes connections on to a server, and can cut one after the server has done what it was asked."""

    def __init__(self, url):
        parts = urlsplit(url)
        self._server = (parts.hostname, parts.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(
            f"{parts.hostname}:{parts.port}", f"127.0.0.1:{self._listener.getsockname()[1]}"
        )
        self.lose_reply_to = None
        """The next request with these bytes gets no reply. It is `None` again once that has happened."""
        self.is_down = False
        """New connections are closed at once, and old ones at their next request."""
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        losing = threading.Event()
        with client, socket.create_connection(self._server) as server:
            replies = threading.Thread(target=self._reply, args=(server, client, losing), daemon=True)
            replies.start()
            with suppress(OSError):
                while (data := client.recv(65536)) and not self.is_down:
                    if self.lose_reply_to and self.lose_reply_to in data:
                        self.lose_reply_to = None
                        losing.set()
                    server.sendall(data)
                server.shutdown(socket.SHUT_RDWR)
            replies.join()

    def _reply(self, server, client, losing):
        with suppress(OSError):
            while (data := server.recv(65536)) and not losing.is_set():
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)
