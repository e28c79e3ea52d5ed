"""A three-node RabbitMQ cluster on loopback, set up as docs/sites.md says."""

import base64
import hashlib
import json
import os
import secrets
import socket
import subprocess

from rig import HOST, Process, free_port, poll, require

SETTINGS = """\
mqtt.durable_queue_type = quorum
mqtt.max_session_expiry_interval_seconds = 2592000
mqtt.disconnect_on_unauthorized = false
"""
POLICY = ["--apply-to", "quorum_queues", "mqtt", "^mqtt-subscription-", '{"delivery-limit":-1}']
PASSWORD = "change me"
NAMES = [f"rabbit{number}@localhost" for number in range(3)]

# One scheduler and no busy waiting, since the nodes share a machine.
ERLANG = ("+S 1:1 +SDcpu 1:1 +SDio 2 +sbwt none +sbwtdcpu none +sbwtdio none"
          " -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}")


def listens(port):
    socket.create_connection((HOST, port), 1).close()
    return True


class Cluster:
    """`env` is a conda environment with rabbitmq-server. `nodes` and `ports` go by a node's name."""

    def __init__(self, rig, env):
        self.tools, self.folder = env / "lib/rabbitmq/sbin", rig.folder
        self.ports = {name: free_port() for name in NAMES}
        epmd_port, tool_port = free_port(), free_port()
        self.env = {
            "PATH": f"{env / 'bin'}{os.pathsep}{os.defpath}",
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(epmd_port),
            "ERL_AFLAGS": ERLANG,
            "RABBITMQ_CTL_DIST_PORT_MIN": str(tool_port),
            "RABBITMQ_CTL_DIST_PORT_MAX": str(tool_port),
        }
        # Otherwise the nodes would race to make it.
        cookie = self.folder / ".erlang.cookie"
        cookie.touch(0o600)
        cookie.write_text(secrets.token_hex(16))
        Process(rig, "epmd", [env / "bin/epmd"], lambda: listens(epmd_port), self.env).start()
        self.nodes = {name: self._node(rig, name).start() for name in NAMES}
        for name, port in self.ports.items():
            poll(lambda: listens(port), f"{name} to start", 180)
        self.ctl("await_online_nodes", str(len(NAMES)))
        self.ctl("set_policy", *POLICY)

    def _node(self, rig, name):
        node = Process(rig, name, [self.tools / "rabbitmq-server"])
        peers = "".join(f"cluster_formation.classic_config.nodes.{number} = {peer}\n"
                        for number, peer in enumerate(NAMES, 1))
        (node.folder / "rabbitmq.conf").write_text(
            f"listeners.tcp = none\nmqtt.listeners.tcp.1 = {HOST}:{self.ports[name]}\n"
            f"cluster_formation.peer_discovery_backend = classic_config\n{peers}{SETTINGS}")
        (node.folder / "plugins").write_text("[rabbitmq_mqtt].\n")
        node.env = self.env | {
            "RABBITMQ_NODENAME": name,
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONFIG_FILE": str(node.folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(node.folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(node.folder / "data"),
            "RABBITMQ_LOG_BASE": str(node.folder),
            "RABBITMQ_LOGS": "-",
            # Unbound, or every node's scheduler would share the first core.
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",
        }
        return node

    def ctl(self, *arguments):
        name = next(name for name, node in self.nodes.items() if node.running())
        done = subprocess.run([self.tools / "rabbitmqctl", "-q", "-n", name, *arguments],
                              env=os.environ | self.env, cwd=self.folder, stdin=subprocess.DEVNULL,
                              capture_output=True, text=True, timeout=120)
        require(done.returncode == 0, f"rabbitmqctl {arguments[0]}: {done.stdout}{done.stderr}")
        return done.stdout

    def list(self, what, *columns):
        return json.loads(self.ctl(f"list_{what}", *columns, "--formatter", "json"))

    def add_users(self, rights):
        """`rights` maps a user to the patterns of the topics that it may write and read."""
        salt = secrets.token_bytes(4)
        digest = base64.b64encode(salt + hashlib.sha256(salt + PASSWORD.encode()).digest()).decode()
        # One import, since each call of rabbitmqctl takes a second.
        file = self.folder / "users.json"
        file.write_text(json.dumps({
            "users": [{"name": user, "password_hash": digest, "tags": [],
                       "hashing_algorithm": "rabbit_password_hashing_sha256"} for user in rights],
            "permissions": [{"user": user, "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}
                            for user in rights],
            "topic_permissions": [
                {"user": user, "vhost": "/", "exchange": "amq.topic", "write": write, "read": read}
                for user, (write, read) in rights.items()],
        }))
        self.ctl("import_definitions", file)
        poll(lambda: len(self.list("topic_permissions")) == len(rights), "the users")

    def clients(self, name):
        """The users that are connected to a node."""
        return {row["user"] for row in self.list("mqtt_connections", "user", "port")
                if row["port"] == self.ports[name]}
