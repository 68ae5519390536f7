"""A throwaway PostgreSQL on loopback.

`python -m tests.postgres_cluster COMMAND…` runs the command with ENGINE_EXT_TEST_POSTGRES set.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

# PostgreSQL refuses to run as root.
OWNER = "postgres" if os.geteuid() == 0 else None


def programs():
    """The folder of the server's programs, which Debian keeps off the PATH, or None."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Cluster:
    """Without `fsync` it is faster, and still survives all but a crash of the machine."""

    def __init__(self, fsync=False):
        self.fsync = fsync

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="engine-ext-postgres-"))
        if OWNER:
            shutil.chown(self.folder, OWNER)
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self._run("initdb", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *exception):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        options += f" -c fsync={self.fsync}"
        self._run("pg_ctl", "start", "--wait", f"--log={self.folder}/log", f"--options={options}")

    def crash(self):
        """Stops without a checkpoint, so that the next start has to recover."""
        self._run("pg_ctl", "stop", "--mode=immediate")

    def process_id(self):
        return int((self.folder / "data" / "postmaster.pid").read_text().split()[0])

    def _run(self, program, *arguments):
        subprocess.run(
            [programs() / program, *arguments, f"--pgdata={self.folder}/data"],
            user=OWNER,
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
            check=True,
        )


if __name__ == "__main__":
    with Cluster() as cluster:
        environment = os.environ | {"ENGINE_EXT_TEST_POSTGRES": cluster.url}
        sys.exit(subprocess.run(sys.argv[1:], env=environment).returncode)
