"""A real MIT Kerberos KDC on loopback."""

import os
import subprocess

from support import execute, until
from support.broker import free_port

REALM = "SHOP.TEST"
SETTINGS = """
[libdefaults]
default_realm = {realm}
dns_lookup_kdc = false
dns_canonicalize_hostname = false
qualify_shortname = ""
rdns = false
udp_preference_limit = 1
[realms]
{realm} = {{
  kdc = 127.0.0.1:{port}
  kdc_listen = 127.0.0.1:{port}
  kdc_tcp_listen = 127.0.0.1:{port}
  database_name = {folder}/principals
  key_stash_file = {folder}/stash
}}
[logging]
kdc = FILE:{folder}/kdc.log
"""


class Kdc:
    def __init__(self, folder):
        self.folder, self.settings, self.log = folder, folder / "krb5.conf", folder / "kdc.log"
        self.settings.write_text(SETTINGS.format(realm=REALM, port=free_port(), folder=folder))
        self.env = {"KRB5_CONFIG": str(self.settings), "KRB5_KDC_PROFILE": str(self.settings)}
        self.run("kdb5_util", "create", "-s", "-P", "master")

    def __enter__(self):
        self.process = subprocess.Popen(["/usr/sbin/krb5kdc", "-n"], env=os.environ | self.env)
        until(lambda: self.log.exists() and "commencing operation" in self.log.read_text())
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def run(self, program, *arguments):
        execute(f"/usr/sbin/{program}", *arguments, env=os.environ | self.env)

    def keytab(self, principal, *options):
        """Adds the principal, and returns a file with its keys."""
        path = self.folder / f"{principal.split('/')[0]}.keytab"
        self.run("kadmin.local", "addprinc", "-randkey", *options, principal)
        self.run("kadmin.local", "ktadd", "-k", path, principal)
        return path
