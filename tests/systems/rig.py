"""Runs the gateway and other programs on loopback, for the checks in this folder.

    def scrapes(rig):
        gateway = Gateway(rig, "oak", '[site]\\nname = "oak"').start()
        rig.check("is healthy", lambda: expect(get(gateway.url + "/healthz").strip(), "ok"))

    main(scrapes)
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import paho.mqtt.client as mqtt

HOST = "127.0.0.1"
PATIENCE = 60
_ports = set()
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Failure(Exception):
    pass


def require(condition, complaint):
    if not condition:
        raise Failure(complaint)


def expect(got, wanted):
    require(got == wanted, f"expected {wanted!r}, got {got!r}")


def free_port():
    while True:
        with socket.socket() as probe:
            probe.bind((HOST, 0))
            port = probe.getsockname()[1]
        if port not in _ports:
            _ports.add(port)
            return port


def poll(probe, what, seconds=PATIENCE):
    """Returns the first true result of `probe`. A Failure or a refused connection means "not yet"."""
    deadline = time.monotonic() + seconds
    while True:
        reason = ""
        try:
            if result := probe():
                return result
        except (Failure, OSError) as error:
            reason = f": {error}"
        require(time.monotonic() < deadline, f"waited {seconds} s for {what}{reason}")
        time.sleep(0.2)


def get(url, body=None, **query):
    """Returns the answer's text. With a body, it is a POST."""
    if query:
        url += "?" + urllib.parse.urlencode(query)
    try:
        with _direct.open(url, body, timeout=PATIENCE) as answer:
            return answer.read().decode()
    except urllib.error.HTTPError as error:
        raise Failure(f"{error.code} {error.read().decode(errors='replace')[:300]}") from None


class Process:
    """A program with a folder and a log of its own, which can be stopped and started again."""

    def __init__(self, rig, name, command=(), ready=None, env=None):
        self.name, self.command, self.ready, self.env = name, command, ready, env or {}
        self.folder = rig.folder / name
        self.folder.mkdir()
        self.child = None
        rig.processes.append(self)

    def start(self):
        with open(self.folder / "log", "ab") as log:
            self.child = subprocess.Popen(
                self.command, cwd=self.folder, env=os.environ | self.env, start_new_session=True,
                stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        if self.ready:
            poll(lambda: not self.running() or self.ready(), f"{self.name} to start")
            require(self.running(), f"{self.name} has ended: {self.log()[-1000:]}")
        return self

    def running(self):
        return self.child is not None and self.child.poll() is None

    def stop(self, how=signal.SIGTERM):
        if self.running():
            # The whole group, since some servers are started by a script.
            os.killpg(self.child.pid, how)
            self.child.wait(PATIENCE)

    def kill(self):
        self.stop(signal.SIGKILL)

    def log(self):
        return (self.folder / "log").read_text(errors="replace")


class Gateway(Process):
    """`tildemq serve` or `demo`, with a data folder. `files` are written beside its config."""

    def __init__(self, rig, name, config="", files=None, verb="serve"):
        super().__init__(rig, name, ready=lambda: get(self.url + "/healthz"))
        self.binary, self.port, self.http = rig.binary, free_port(), f"{HOST}:{free_port()}"
        self.url = f"http://{self.http}"
        self.paths = ["--config", "tildemq.toml", "--data", "data"]
        self.command = [self.binary, verb, *self.paths,
                        "--listen", f"{HOST}:{self.port}", "--http", self.http]
        for file, text in {"tildemq.toml": config, **(files or {})}.items():
            (self.folder / file).write_text(text, encoding="utf-8")

    def metrics(self, path="/metrics"):
        """Maps each series, as written with its labels, to its value."""
        lines = (line.rpartition(" ") for line in get(self.url + path).split("\n"))
        return {series: float(value) for series, _, value in lines if series and series[0] != "#"}

    def run(self, verb, *arguments):
        """Returns what a command such as `history` prints for this gateway's config and data."""
        done = subprocess.run([self.binary, verb, *self.paths, *arguments], cwd=self.folder,
                              capture_output=True, encoding="utf-8", timeout=PATIENCE)
        require(done.returncode == 0, f"{verb} ended with {done.returncode}: {done.stderr}")
        return done.stdout


class Publisher:
    """Publishes at QoS 1. As a device would, it reconnects and repeats what was not acknowledged."""

    def __init__(self, port):
        version = [mqtt.CallbackAPIVersion.VERSION2] if hasattr(mqtt, "CallbackAPIVersion") else []
        self.client = mqtt.Client(*version)
        self.sent = self.acknowledged = 0
        self.client.on_publish = self._count
        self.client.reconnect_delay_set(1, 1)
        self.client.connect(HOST, port)
        self.client.loop_start()
        poll(self.client.is_connected, "the publisher to connect")

    def _count(self, *_):
        self.acknowledged += 1

    def publish(self, topic, payload, retain=False):
        self.sent += 1
        self.client.publish(topic, payload, qos=1, retain=retain)

    def wait(self):
        poll(lambda: self.acknowledged >= self.sent, "every message to be acknowledged")

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        try:
            if not error:
                self.wait()
        finally:
            self.client.disconnect()


class Rig:
    def __init__(self, binary, folder):
        self.binary, self.folder = binary, folder
        self.processes = []
        self.failed = False

    def check(self, name, test):
        """Prints one line. `test` fails by raising or by returning False, and later checks still run."""
        try:
            require(test() is not False, "it does not hold")
            print(f"ok    {name}", flush=True)
        except (Failure, OSError) as error:
            print(f"FAIL  {name}: {error}", flush=True)
            self.failed = True


def main(*scenarios):
    """Calls each scenario with a Rig of its own, ends all that it has started, and exits."""
    if len(sys.argv) != 2 or not shutil.which(sys.argv[1]):
        sys.exit(f"usage: {sys.argv[0]} PATH_TO_TILDEMQ")
    binary = os.path.abspath(shutil.which(sys.argv[1]))
    for ending in signal.SIGTERM, signal.SIGHUP:
        signal.signal(ending, lambda *_: sys.exit(1))
    failed = False
    for scenario in scenarios:
        with tempfile.TemporaryDirectory(prefix="tildemq-") as folder:
            rig = Rig(binary, Path(folder))
            try:
                scenario(rig)
            except Exception as error:
                print(f"FAIL  {scenario.__name__}: {error}", flush=True)
                traceback.print_exc()
                rig.failed = True
            finally:
                for process in rig.processes:
                    process.kill()
            if rig.failed:
                failed = True
                for process in rig.processes:
                    if process.child:
                        print(f"--- {process.name}\n{process.log()[-1500:]}", file=sys.stderr)
    sys.exit(failed)
