"""`serve --name`, for a model that is mounted anywhere, and the tags that it was exported with."""

import shutil

import pytest

from highwaynet.bundle.format.store import read_bundle, write_bundle
from highwaynet.bundle.format.versions import write_pin
from highwaynet.core.errors import InputError
from highwaynet.export import export
from highwaynet.service import create_app
from tests.conftest import FIXTURES
from tests.support.clients import ROW, refusal, scrape
from tests.support.embedded import embedded
from tests.support.processes import eventually, highway, running
from tests.support.staged import add_staged

PREDICT = "/v1/models/churn:predict"


@pytest.fixture
def exported(net, tmp_path):
    """A model's folder with versions 1 and 2, and 3, which is staged."""
    folder = tmp_path / "net"
    for _ in range(2):
        write_bundle(folder, read_bundle(net.path))
    add_staged(net.path, folder)
    return folder


def answering(server):
    reply = server.predict([ROW], PREDICT).json()
    return reply["model"], reply["version"]


@pytest.mark.parametrize("version", ["2", "3"])
def test_a_version_whose_folder_has_lost_its_number_keeps_it(version, exported, tmp_path):
    mounted = shutil.copytree(exported / version, tmp_path / "mnt" / "models")
    with embedded(mounted, name="churn") as server:
        assert answering(server) == ("churn", version)
        assert server.predict([ROW]).json()["version"] == version
        assert server.get("/v1/models").json()["models"] == ["churn"]
        assert server.get(f"/v2/models/churn/versions/{version}/ready").is_success
        assert scrape(server)["highway_model_version", "churn"] == int(version)
        assert 'model "churn" takes' in refusal(server.predict([[1]]), 400)
        assert server.predict([ROW], "/v1/models/models:predict").status_code == 404
        [loaded] = server.events("loaded")
        assert (loaded["model"], loaded["version"]) == ("churn", version)


def test_with_no_name_such_a_folder_is_version_1(exported, tmp_path):
    mounted = shutil.copytree(exported / "2", tmp_path / "churn")
    with embedded(mounted) as server:
        assert answering(server) == ("churn", "1")


def test_a_folders_own_number_comes_first(exported):
    with embedded((exported / "2").rename(exported / "7"), name="churn") as server:
        assert answering(server) == ("churn", "7")


def test_a_mounted_version_that_is_replaced_takes_the_new_number(exported, tmp_path):
    mounted = tmp_path / "models"
    mounted.symlink_to(exported / "2")
    with embedded(mounted, name="churn") as server:
        for version in "31":
            link = tmp_path / "next"
            link.symlink_to(exported / version)
            link.replace(mounted)
            eventually(lambda: answering(server) == ("churn", version))  # noqa: B023
            assert server.get("/v1/models/churn").json()["versions"] == [version]


def test_a_bundle_that_stored_no_number_is_version_1_and_says_so():
    with embedded(FIXTURES / "format-2" / "bundle", name="churn") as server:
        details = server.get("/v1/models/churn").json()
    assert (details["version"], details["tags"]) == ("1", {})
    assert "too old to have stored its own number" in details["warnings"][-1]


def test_a_models_folder_takes_the_name_and_follows_its_pin(exported, tmp_path):
    mounted = exported.rename(tmp_path / "not a name")
    with embedded(mounted, name="churn") as server:
        assert answering(server) == ("churn", "2")
        write_pin(mounted, "1")
        eventually(lambda: answering(server) == ("churn", "1"))


def test_an_empty_volume_is_waited_for(exported, tmp_path):
    mounted = tmp_path / "models"
    mounted.mkdir()
    with embedded(mounted, name="churn") as server:
        assert server.get("/v2/health/ready").status_code == 503
        shutil.copytree(exported / "2", mounted, dirs_exist_ok=True)
        eventually(lambda: server.get("/v2/health/ready").is_success)
        assert answering(server) == ("churn", "2")


def test_a_folder_of_models_takes_no_name(exported):
    with pytest.raises(InputError, match=r'--name is for one model, .* of models: "net"; serve'):
        create_app(exported.parent, name="churn")


@pytest.mark.parametrize("name", ["", "a/b", "{{.Name}}", ".hidden"])
def test_a_name_must_suit_a_url(name, net):
    with pytest.raises(InputError, match=r"^name is .*: it must name a model in a URL"):
        create_app(net.path, name=name)


@pytest.mark.slow
def test_the_commands_tag_and_name_a_model(digits, tmp_path):
    tags = ["--tag", "run=4f2a", "--tag", "registry=models:/digits/7?stage=prod"]
    digits.copy_to(tmp_path / "digits" / "1")
    assert highway("export", digits.checkpoint, "--out", tmp_path / "digits", *tags).returncode == 0
    assert "tag: run=4f2a" in highway("pin", tmp_path / "digits").stdout
    mounted = shutil.copytree(tmp_path / "digits" / "2", tmp_path / "mnt" / "models")
    with running("serve", mounted, "--name", "churn", workers=2) as server:
        details = server.get("/v1/models/churn").json()
    assert details["version"] == "2"
    assert details["tags"] == {"run": "4f2a", "registry": "models:/digits/7?stage=prod"}


def test_python_takes_tags_as_a_dict(digits, tmp_path):
    path = export(digits.checkpoint, out=tmp_path / "m", tag={"run": 17, "by": "équipe <b>"}).path
    with embedded(path) as server:
        assert server.get("/v1/models/m").json()["tags"] == {"run": "17", "by": "équipe <b>"}


@pytest.mark.parametrize(
    ("tag", "message"),
    [
        ("run", "it takes KEY=VALUE"),
        (["run="], "it needs both a key and a value"),
        ({"run": None}, "it needs both a key and a value"),
        (["=4f2a"], "it needs both a key and a value"),
        (["run=1", "run=2"], 'gives "run" two values'),
        (["run=a\nb"], "it must be one line"),
        (["run=\udcff"], "it must be one line"),
        (["run=" + "a" * 2000], "of up to 2000 characters"),
        ([f"{number}=1" for number in range(101)], "the limit is 100"),
    ],
)
def test_a_bad_tag_is_refused_before_any_work(tag, message, tmp_path):
    with pytest.raises(InputError, match=message):
        export("missing.safetensors", out=tmp_path / "m", tag=tag)
