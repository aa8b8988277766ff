"""Real server processes on loopback, and a proxy that can lose their answers."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import quorate

PATIENCE = 30


def binary(name):
    return Path(os.environ["QUORATE_BIN"], name)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def until(stream, kind, name=None):
    """The stream's items up to and including the next of this kind, about the member of this name."""
    items = [stream.get(PATIENCE)]
    while not (isinstance(items[-1], kind) and (name is None or items[-1].member.profile.name == name)):
        items.append(stream.get(PATIENCE))
    return items


def free_address():
    """Below the ephemeral ports, so that no outgoing connection takes it while its server is down."""
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", random.randrange(10_000, 32_000)))
            return f"127.0.0.1:{probe.getsockname()[1]}"


class Servers:
    def __init__(self, folder, names="abc", certs=None):
        self.folder = folder
        self.certs = certs
        self.addresses = {name: free_address() for name in names}
        self.processes = {}

    def start(self, name):
        settings = {
            "node.name": name,
            "path.data": self.folder / name,
            "transport.port": self.addresses[name].split(":")[1],
            "http.enabled": "false",
            "discovery.seed_hosts": ",".join(self.addresses.values()),
            "cluster.initial_master_nodes": ",".join(self.addresses),
            "cluster.history_size": "1mb",
            # Debug builds on a busy machine miss the default, and elect over and over.
            "cluster.fault_detection.timeout": "5s" if self.certs else "1s",
        } | ({"security.certs": self.certs} if self.certs else {})
        with open(self.folder / f"{name}.log", "ab") as log:
            command = [binary("quorate-server"), *(f"-E{key}={value}" for key, value in settings.items())]
            self.processes[name] = subprocess.Popen(command, stderr=log, env={})

    def signal(self, name, number):
        self.processes[name].send_signal(number)
        if number == signal.SIGSTOP:
            os.waitpid(self.processes[name].pid, os.WUNTRACED)
        elif number != signal.SIGCONT:
            self.processes.pop(name).wait(PATIENCE)

    def heal(self):
        """Starts or wakes every server, and waits until each is a reachable member with a master."""
        for name in self.addresses:
            self.signal(name, signal.SIGCONT) if name in self.processes else self.start(name)
        for address in self.addresses.values():
            with quorate.connect(address, certs=self.certs, timeout=PATIENCE) as cluster:
                eventually(lambda: (status := cluster.status()).master and not status.reason)

    def master(self):
        with quorate.connect(self.addresses.values(), certs=self.certs, timeout=PATIENCE) as cluster:
            return eventually(lambda: cluster.status().master).name

    def stop(self):
        for name in list(self.processes):
            self.signal(name, signal.SIGKILL)


class Proxy:
    """Carries one connection. Once `muted`, the server still gets everything and the dialler nothing."""

    def __init__(self, target):
        self.muted = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._serve, args=[target.split(":")], daemon=True).start()

    def _serve(self, target):
        with self._listener:
            near, _ = self._listener.accept()
        with near, socket.create_connection(target) as far:
            answers = threading.Thread(target=self._copy, args=[far, near, lambda: self.muted], daemon=True)
            answers.start()
            self._copy(near, far, lambda: False)
            answers.join()

    @staticmethod
    def _copy(source, sink, lose):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if not lose():
                    sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
