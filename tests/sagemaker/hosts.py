"""Simulate the hosts of a Processing job with local directories and processes."""

import json
import os
import subprocess
from contextlib import suppress

import psutil

from tests.support.datasets import build_command, write_file
from tests.support.servers import wait_until

RAY_START_MODULE = "ray.scripts.scripts"
CLIENT_SERVER_MODULE = "ray.util.client.server"


class Host:
    """One host: a directory that replaces `/opt/ml`, and a `sanitizer sagemaker` process."""

    def __init__(self, root, name="algo-1", hosts=("algo-1",)):
        self.root = root / name
        self.process = None
        write_file(self.root / "config/resourceconfig.json", json.dumps({"current_host": name, "hosts": hosts}))
        self._log = self.root / "log"

    def start(self, *arguments, **environment):
        with self._log.open("wb") as log:
            command = build_command("sagemaker", *arguments, "--root", self.root)
            self.process = subprocess.Popen(command, env=os.environ | environment, stdout=log, stderr=log)
        return self

    def wait_until(self, condition, *others):
        """Wait for `condition`. If this host exits first, fail with its log and those of `others`."""

        def check_condition():
            assert self.process.poll() is None, "".join(host.read_log() for host in (self, *others))
            return condition()

        return wait_until(check_condition)

    def wait_for_child(self, module=RAY_START_MODULE):
        return self.wait_until(
            lambda: next((child for child in self.list_processes() if _is_running_module(child, module)), None)
        )

    def kill_next_child(self, module=RAY_START_MODULE):
        child = self.wait_for_child(module)
        child.kill()
        wait_until(lambda: not _is_running_module(child, module))

    def wait_for_exit(self):
        code = self.process.wait(300)
        assert "Traceback" not in self.read_log(), self.read_log()
        return code

    def list_processes(self):
        return [psutil.Process(self.process.pid), *psutil.Process(self.process.pid).children(recursive=True)]

    def kill_processes(self):
        """Kill the host's process tree, as a power loss would."""
        if self.process and self.process.poll() is None:
            for process in self.list_processes():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()

    def read_log(self):
        return self._log.read_text()

    def read_message(self):
        return (self.root / "output/message").read_text()

    def read_properties(self):
        return json.loads((self.root / "processing/output/summary.json").read_text())


def _is_running_module(process, module):
    try:
        return module in process.cmdline()
    except psutil.NoSuchProcess:
        return False
