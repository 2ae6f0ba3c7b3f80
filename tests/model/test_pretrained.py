"""No encoder fetches a kernel from the hub. Nothing here needs a GPU, or reaches the hub."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch

from highwaynet.inputs import InputError
from highwaynet.model import load_checkpoint, train
from highwaynet.model.pretrained import ALWAYS_FETCH_KERNELS
from tests.support import texts

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return texts.save_tiny_encoder(tmp_path_factory.mktemp("tiny"))


def train_on(encoder, folder):
    tickets = texts.write_tickets(folder / "t.csv", texts.tickets(30))
    options = {"text": "body", "label": "team", "width": 4, "epochs": 1, "device": "cpu"}
    return train(tickets, encoder=encoder, out=folder / "m.safetensors", **options).path


def save_encoder(model_type, tiny, folder, **settings):
    """Saves another type of model beside the tiny encoder's tokenizer."""
    from transformers import AutoConfig, AutoModel

    shutil.copytree(tiny, folder)
    words = AutoConfig.from_pretrained(tiny).vocab_size
    config = AutoConfig.for_model(
        model_type, vocab_size=words, intermediate_size=8, **SIZES, **settings
    )
    AutoModel.from_config(config).save_pretrained(folder)
    return folder


def test_no_layer_is_swapped_for_a_kernel(tiny, tmp_path):
    """transformers has a kernel for GELU on CUDA. Here the CPU has one too."""
    from kernels import use_kernel_mapping

    class Repository:
        def load(self):
            pytest.fail("a kernel was fetched")

    with use_kernel_mapping({"GeLU": {"cpu": Repository()}}):
        load_checkpoint(train_on(tiny, tmp_path))


def test_a_config_cannot_ask_for_the_experts_of_a_kernel(tiny, tmp_path, monkeypatch):
    from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

    def fetch(*arguments):
        pytest.fail("a kernel was fetched")

    monkeypatch.setitem(ALL_EXPERTS_FUNCTIONS, "sonicmoe", fetch)
    folder = save_encoder("mixtral", tiny, tmp_path / "encoder", num_key_value_heads=2)
    config = json.loads((folder / "config.json").read_text())
    config["experts_implementation"] = "sonicmoe"
    (folder / "config.json").write_text(json.dumps(config))
    load_checkpoint(train_on(folder, tmp_path))


def test_a_model_that_always_fetches_a_kernel_is_refused_beside_a_gpu(tiny, tmp_path, monkeypatch):
    from transformers.models.yoso import modeling_yoso

    monkeypatch.setattr(modeling_yoso, "load_cuda_kernels", lambda: pytest.fail("it was fetched"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    folder = save_encoder("yoso", tiny, tmp_path / "encoder")
    checkpoint = train_on(folder, tmp_path)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises(InputError, match="yoso downloads a kernel"):
        load_checkpoint(checkpoint)
    with pytest.raises(InputError, match="yoso downloads a kernel"):
        train_on(folder, tmp_path)


def test_every_such_model_of_the_installed_transformers_is_listed():
    import transformers

    files = Path(transformers.__file__).parent.glob("models/*/modeling_*.py")
    fetches = re.compile(rb"(get|load)_kernel\(")
    found = {file.parent.name for file in files if fetches.search(file.read_bytes())}
    assert found == ALWAYS_FETCH_KERNELS
