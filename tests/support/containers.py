"""Building and running images: with Docker where an engine answers, and otherwise with buildah."""

import json
import os
import shutil
import subprocess

import psutil

from tests.support.tools import ROOT


def output(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options).strip()


def find_engine(folder):
    if shutil.which("docker"):
        info = subprocess.run(["docker", "info"], capture_output=True)
        if info.returncode == 0:
            return Docker()
    return Buildah(folder)


class Docker:
    def build(self, tag, *options):
        output("docker", "build", "--tag", tag, *options, ROOT)

    def config(self, tag):
        return json.loads(output("docker", "inspect", tag))[0]["Config"]

    def size(self, tag):
        return int(output("docker", "inspect", "--format", "{{.Size}}", tag))

    def command(self, tag, arguments, models, variables):
        options = [
            "--rm",
            "--network=host",
            "--read-only",
            "--tmpfs=/tmp",
            f"--volume={models}:/models:ro",
        ]
        options += [f"--env={name}={value}" for name, value in variables.items()]
        return ["docker", "run", *options, f"--entrypoint={arguments[0]}", tag, *arguments[1:]]

    def terminate(self, process):
        process.terminate()  # The client passes it on.

    def close(self):
        pass


class Buildah:
    """Needs root, and no registry: its base is a minimal Debian with Python, from debootstrap."""

    def __init__(self, folder):
        self._folder, self._containers = folder, {}
        self._buildah = [
            "buildah",
            f"--root={folder}/storage",
            f"--runroot={folder}/run",
            "--storage-driver=vfs",
        ]
        base = folder / "base"
        packages = "--include=python3-venv,ca-certificates"
        output("debootstrap", "--variant=minbase", packages, "bookworm", base)
        shutil.rmtree(base / "var/cache/apt/archives")
        container = self._run("from", "scratch")
        self._run("copy", container, base, "/")
        self._run("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", container)
        self._run("commit", "--rm", container, "base")

    def _run(self, *arguments):
        return output(*self._buildah, *arguments, env=os.environ | {"BUILDAH_ISOLATION": "chroot"})

    def build(self, tag, *options):
        trust = "--volume=/etc/ssl/certs:/etc/ssl/certs:ro"
        common = ["--network=host", trust, "--format=docker", "--build-arg=BASE=localhost/base"]
        self._run("bud", *common, "--tag", tag, *options, ROOT)
        self._containers[tag] = self._run("from", f"localhost/{tag}")

    def config(self, tag):
        return json.loads(self._run("inspect", "--type=image", tag))["Docker"]["config"]

    def size(self, tag):
        root = self._run("mount", self._containers[tag])
        return int(output("du", "--summarize", "--bytes", root).split()[0])

    def command(self, tag, arguments, models, variables):
        """The root is not read-only, but the image's user can write only to temporary folders."""
        options = ["--isolation=chroot", "--network=host", f"--volume={models}:/models:ro"]
        options += [f"--env={name}={value}" for name, value in variables.items()]
        return [*self._buildah, "run", *options, self._containers[tag], "--", *arguments]

    def terminate(self, process):
        """Signals the entry point, since buildah answers a SIGTERM by killing the container."""
        children = psutil.Process(process.pid).children(recursive=True)
        next(child for child in children if child.name() == "highway").terminate()

    def close(self):
        shutil.rmtree(self._folder)
