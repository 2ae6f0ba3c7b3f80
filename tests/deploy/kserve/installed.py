"""KServe's own schemas and downloader, and an S3 server, as `make clients` installs them."""

import contextlib
import json
import os
import re
import subprocess
from functools import cache
from importlib.resources import files
from pathlib import Path

import jsonschema
import kubernetes_validate

from tests.support.tools import ROOT, missing

HERE = Path(__file__).parent
# The whole environment, so that no real key, profile, proxy or metadata service is ever used.
VARIABLES = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "NO_PROXY": "*",
}
DOWNLOAD = "import sys; from kserve_storage import Storage; Storage.download(*sys.argv[1:])"
JSON_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "object": "object",
}
KUBERNETES_PACKAGES = ["io.k8s.api.core.v1", "io.k8s.apimachinery.pkg.apis.meta.v1"]


def python():
    programs = ROOT / "build/clients/kserve/bin"
    if not (programs / "moto_server").exists():
        missing("kserve and moto are not installed; run make clients")
    return programs / "python"


def run(*arguments, **variables):
    result = subprocess.run(
        [python(), *arguments],
        env=VARIABLES | variables,
        umask=0o022,  # As in a container.
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@contextlib.contextmanager
def s3_server(folder):
    """Yields the URL of a server that has each subfolder as a bucket."""
    command = [python(), HERE / "serve_buckets.py", folder]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=VARIABLES, text=True, **pipes) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:"), "it failed; its log is on standard error"
            yield url
        finally:
            process.kill()


def download(uri, folder, endpoint):
    """Does what KServe's storage initializer does before a pod's server starts."""
    run("-c", DOWNLOAD, uri, folder, AWS_ENDPOINT_URL=endpoint)


def schema_errors(resource):
    """Returns what is wrong with a resource of KServe's. An unknown field is an error."""
    group, _, version = resource["apiVersion"].partition("/")
    assert group == "serving.kserve.io"
    model = version.capitalize() + resource["kind"]
    schema = {"$ref": f"#/$defs/{model}", "$defs": definitions()}
    validator = jsonschema.Draft202012Validator(schema)
    return [error.message for error in validator.iter_errors(resource)]


@cache
def definitions():
    """Returns JSON schemas of KServe's models, and the strict ones of the types that they embed."""
    models = json.loads(run(HERE / "print_models.py").splitlines()[-1])
    version = kubernetes_validate.utils.all_versions()[-1]
    folder = files(kubernetes_validate) / f"kubernetes-json-schema/v{version}-local-strict"
    schemas = json.loads((folder / "_definitions.json").read_text())["$defs"]
    known = {*schemas, *models}
    for name, model in models.items():
        schemas[name] = {
            "type": "object",
            "properties": {key: as_schema(each, known) for key, each in model["types"].items()},
            "required": model["required"],
            "additionalProperties": False,
        }
    return schemas


def as_schema(type_name, known):
    """Translates a type such as `list[V1Container]`. One that is not known allows no value."""
    if type_name in JSON_TYPES:
        return {"type": JSON_TYPES[type_name]}
    items = re.fullmatch(r"list\[(.+)\]", type_name)
    if items:
        return {"type": "array", "items": as_schema(items[1], known)}
    values = re.fullmatch(r"dict\(str, (.+)\)", type_name)
    if values:
        return {"type": "object", "additionalProperties": as_schema(values[1], known)}
    embedded = [f"{package}.{type_name.removeprefix('V1')}" for package in KUBERNETES_PACKAGES]
    for name in (type_name, *embedded):
        if name in known:
            return {"$ref": f"#/$defs/{name}"}
    return False
