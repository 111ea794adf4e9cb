"""A real Kubernetes API server on loopback. It has no nodes, so it admits pods and runs none."""

import contextlib
import json
import os
import secrets
import subprocess

from support import PATIENCE, TARGET, execute, until
from support.broker import free_port
from support.certificates import Authority

TOOLS = TARGET / "stack/kubernetes/env/bin"


class Kubernetes:
    def __init__(self, folder):
        self.folder, self.authority = folder, Authority(folder)
        self.port, self.token = free_port(), secrets.token_hex()
        # The tools see none of the user's own clusters and settings.
        self.env = {
            "PATH": f"{TOOLS}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder),
            "KUBECONFIG": str(self.write_client_settings()),
        }

    def write_client_settings(self):
        cluster = {
            "server": f"https://127.0.0.1:{self.port}",
            "certificate-authority": str(self.authority.certificate),
        }
        settings = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        file = self.folder / "kubeconfig"
        file.touch(0o600)
        file.write_text(json.dumps(settings))
        return file

    @contextlib.contextmanager
    def running(self):
        store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        etcd = {
            "data-dir": self.folder / "etcd-data",
            "listen-client-urls": store,
            "advertise-client-urls": store,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
        }
        identity, users = self.authority.issue("kubernetes"), self.folder / "users.csv"
        users.write_text(f"{self.token},admin,1,system:masters\n")
        server = {
            "etcd-servers": store,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": self.port,
            "tls-cert-file": identity.cert,
            "tls-private-key-file": identity.key,
            "token-auth-file": users,
            "service-account-issuer": "https://127.0.0.1",
            "service-account-key-file": identity.cert,
            "service-account-signing-key-file": identity.key,
            "service-cluster-ip-range": "10.0.0.0/24",
            # No controller runs, that would make each namespace's default account.
            "disable-admission-plugins": "ServiceAccount",
        }
        with self.process("etcd", etcd) as first, self.process("kube-apiserver", server) as second:

            def is_ready():
                assert (first.poll(), second.poll()) == (None, None)
                return self.attempt("kubectl", "get", "--raw", "/readyz").returncode == 0

            until(is_ready, timeout=4 * PATIENCE)
            yield self

    @contextlib.contextmanager
    def process(self, name, flags):
        command = [TOOLS / name, *[f"--{flag}={value}" for flag, value in flags.items()]]
        log = self.folder / f"{name}.log"
        with log.open("w") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output, env=self.env)
        try:
            yield process
        finally:
            process.kill()
            process.wait()
            print(log.read_text()[-3000:])

    def attempt(self, *command, text=None):
        return execute(*command, code=None, input=text, env=self.env)

    def run(self, *command, text=None):
        """It must succeed with no warning. Gives what it has printed."""
        result = self.attempt(*command, text=text)
        assert (result.returncode, result.stderr) == (0, ""), result.stderr
        return result.stdout

    def restricted_namespace(self, name):
        """One that enforces the Pod Security level "restricted"."""
        labels = {f"pod-security.kubernetes.io/{it}": "restricted" for it in ("enforce", "warn")}
        body = {
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": name, "labels": labels},
        }
        self.run("kubectl", "create", "-f", "-", text=json.dumps(body))
        return name

    def get(self, namespace, name):
        return json.loads(self.run("kubectl", "get", "-n", namespace, name, "-o", "json"))

    def create_pod(self, namespace, spec):
        """As a deployment's controller would, but as a dry run."""
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "copy"}, "spec": spec}
        command = ["kubectl", "create", "-n", namespace, "--dry-run=server", "-f", "-"]
        return self.attempt(*command, text=json.dumps(pod))
