"""`export --tokenizer`: a string must get the answer that the user's own code gives it."""

import numpy as np
import pytest
import torch
from tokenizers import processors
from torch import nn

from highwaynet.bundle import load
from highwaynet.export import export, verify
from highwaynet.inputs import InputError
from highwaynet.model import Highway
from tests.support import texts, zoo
from tests.support.sequence_zoo import save_with_old_exporter

TEXTS = [body for body, _ in texts.tickets(12)]
SERVED = ["late", "my invoice is not here", "refund " * 40]
VOCABULARY = texts.word_pieces().get_vocab_size()
slow = pytest.mark.slow


class Unmasked(nn.Module):
    """Padding changes its answer, and so does the side that the padding is on."""

    def __init__(self, vocabulary=VOCABULARY, padding_idx=None):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, 6, padding_idx)
        self.highway = Highway(6, gate_bias=0)
        self.types, self.head = nn.Embedding(2, 6), nn.Linear(6, 3)

    def tokens(self, ids):
        return self.highway(self.embedding(ids))

    def forward(self, ids):
        return self.head((tokens := self.tokens(ids)).mean(1) + tokens[:, 0])


class Masked(Unmasked):
    def forward(self, input_ids, attention_mask, token_type_ids):
        real = attention_mask[..., None].float()
        return self.head(
            ((self.tokens(input_ids) + self.types(token_type_ids)) * real).sum(1) / real.sum(1)
        )


class WithLengths(Unmasked):
    def forward(self, ids, n):
        real = (torch.arange(ids.size(1)) < n[:, None])[..., None]
        return self.head((self.tokens(ids) * real).sum(1) / n[:, None])


class OptionalMask(Unmasked):
    def forward(self, ids, head_mask=None, max_len=None, attn_mask=None):
        if attn_mask is None:
            return super().forward(ids)
        return self.head((self.tokens(ids) * attn_mask[..., None]).sum(1))


class TrueAtPadding(Unmasked):
    def forward(self, ids, mask):
        return self.head(self.tokens(ids).masked_fill(mask[..., None], 0).sum(1))


class WithFeatures(Unmasked):
    def forward(self, ids, age):
        return self.head(self.tokens(ids).mean(1) + age[:, None])


def saved(folder, tokenizer=None):
    (tokenizer or texts.word_pieces()).save(str(folder / "tokenizer.json"))
    return folder / "tokenizer.json"


def exported(source, folder, data, tokenizer=None, **options):
    file = saved(folder, tokenizer)
    return export(source, out=folder / "m", data=data, tokenizer=file, **options).path


def arrays_of(module, tokenizer, batch):
    encoded = tokenizer.encode_batch(batch)
    ids = np.array([each.ids for each in encoded])
    mask = np.array([each.attention_mask for each in encoded])
    if isinstance(module, Masked):
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    return {"ids": ids, "n": mask.sum(1)} if isinstance(module, WithLengths) else {"ids": ids}


def check_answers(bundle, module, tokenizer):
    """`tokenizer` pads and cuts as the user's code does."""
    answer = load(bundle).predict(SERVED, gates="positions")
    for row, text in enumerate(SERVED):
        with torch.no_grad():
            expected = module(*map(torch.tensor, arrays_of(module, tokenizer, [text]).values()))[0]
        np.testing.assert_allclose(answer.logits[row], expected, atol=1e-5)
        assert answer.tokens[row] == [
            token for token in tokenizer.encode(text).tokens if token != "[PAD]"
        ]
        assert len(answer.gate_positions[row][0]) == len(answer.tokens[row])
    assert len(answer.warnings) == 1


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Masked, {}),
        pytest.param(WithLengths, {"lengths": "n"}, marks=slow),
        pytest.param(Unmasked, {"variable": "ids:1"}, marks=slow),
    ],
)
def test_texts_fill_every_input(tmp_path, kind, options):
    module, tokenizer = zoo.seeded(kind), texts.word_pieces()
    tokenizer.enable_truncation(30, direction="left")
    data = texts.write_tickets(tmp_path / "t.csv", texts.tickets(12))
    result = export(
        module, out=tmp_path / "m", data=data, tokenizer=saved(tmp_path, tokenizer), **options
    )
    check_answers(result.path, module, tokenizer)
    assert load(result.path).predict([{"body": "late"}]).warnings == ()
    assert verify(result.path, source=module, data=data).passed


@pytest.mark.parametrize("direction", [pytest.param("right", marks=slow), "left"])
@pytest.mark.parametrize("data", ["ids", pytest.param("texts", marks=slow)])
def test_a_text_is_padded_as_the_rows_in_training_were(tmp_path, direction, data):
    module, tokenizer = zoo.seeded(Unmasked), texts.word_pieces()
    tokenizer.enable_padding(direction=direction, pad_id=texts.PAD, length=20)
    tokenizer.enable_truncation(20)
    rows, file = (
        (TEXTS, tokenizer) if data == "texts" else (arrays_of(module, tokenizer, TEXTS), None)
    )
    check_answers(exported(module, tmp_path, rows, file), module, tokenizer)


@slow
def test_an_onnx_file_takes_a_tokenizer(tmp_path):
    module, tokenizer = zoo.seeded(Masked), texts.word_pieces()
    tokenizer.enable_padding(pad_id=texts.PAD)
    tokenizer.enable_truncation(30)
    arrays = arrays_of(module, tokenizer, TEXTS)
    file = save_with_old_exporter(
        module, arrays, tmp_path / "m.onnx", {name: [1] for name in arrays}
    )
    check_answers(exported(file, tmp_path, TEXTS, tokenizer), module, tokenizer)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Unmasked(vocabulary=20), "this model's tokenizer"),
        (lambda: Unmasked(vocabulary=VOCABULARY - 1), "the tokenizer has ids up to"),
        (
            lambda: Unmasked(padding_idx=0),
            "the tokenizer pads with 1, and the embedding's padding_idx is 0",
        ),
        (TrueAtPadding, 'reads "mask" the other way round'),
        (WithFeatures, '"age" cannot be made from a text'),
    ],
)
def test_a_model_that_does_not_fit_the_tokenizer_is_refused(tmp_path, build, message):
    with pytest.raises(InputError, match=message):
        export(
            zoo.seeded(build),
            out=tmp_path / "m",
            data=TEXTS,
            tokenizer=saved(tmp_path),
            max_length=16,
        )


@slow
def test_a_tokenizer_may_be_a_folder_with_a_colon_in_its_path(tmp_path):
    module = zoo.seeded(Masked)
    tokenizer = texts.word_pieces()
    tokenizer.enable_truncation(30)
    folder = tmp_path / "run:1"
    folder.mkdir()
    tokenizer.model.save(str(folder))
    saved(folder, tokenizer)
    path = export(module, out=tmp_path / "m", data=TEXTS, tokenizer=str(folder)).path
    check_answers(path, module, tokenizer)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read"),
        ("\0a\nb\n", "is not JSON"),
        ('{"a": "1"}', "nor a vocabulary to convert"),
        ('{"model": {}}', "is not a tokenizer.json of the tokenizers library: "),
    ],
)
def test_a_file_that_is_no_tokenizer_is_refused(tmp_path, content, message):
    if content:
        (tmp_path / "vocab").write_text(content)
    with pytest.raises(InputError, match=message):
        export(Unmasked(), out=tmp_path / "m", data=TEXTS, tokenizer=tmp_path / "vocab")


def test_an_optional_mask_is_filled_and_a_text_is_cut_before_it_is_padded(tmp_path):
    module, tokenizer = zoo.seeded(OptionalMask), texts.word_pieces()
    tokenizer.enable_padding(pad_id=texts.PAD, length=12)
    tokenizer.enable_truncation(6)
    model = load(exported(module, tmp_path, TEXTS, tokenizer))
    ids = torch.tensor([each.ids for each in tokenizer.encode_batch(SERVED)])
    assert model.input_shapes == {"ids": (12,), "attn_mask": (12,)}
    np.testing.assert_allclose(
        model.predict(SERVED).logits, module(ids, attn_mask=ids != 1).detach(), atol=1e-5
    )


def test_rows_that_are_padded_with_another_id_are_refused(tmp_path):
    (tokenizer := texts.word_pieces()).enable_padding(direction="left", pad_id=0, length=20)
    rows = np.array([each.ids for each in tokenizer.encode_batch(TEXTS)])
    with pytest.raises(
        InputError, match="padded with 0, and texts would be with 1; pass --pad-id 0"
    ):
        export(zoo.seeded(Unmasked), out=tmp_path / "m", data=rows, tokenizer=saved(tmp_path))


class WithFields(Unmasked):
    def forward(self, ids, special_tokens_mask, token_type_ids=None):
        tokens = self.tokens(ids) + (0 if token_type_ids is None else self.types(token_type_ids))
        return self.head((tokens * (2 - special_tokens_mask[..., None])).mean(1))


def fields_of(tokenizer, batch):
    encoded = tokenizer.encode_batch(batch)
    fields = {
        "ids": "ids",
        "special_tokens_mask": "special_tokens_mask",
        "token_type_ids": "type_ids",
    }
    return {
        name: np.array([getattr(each, field) for each in encoded]) for name, field in fields.items()
    }


@pytest.mark.parametrize(
    ("padding", "data"),
    [
        ({"pad_to_multiple_of": 8}, "texts"),
        pytest.param(None, "texts", marks=slow),
        pytest.param(
            {"length": 30, "pad_to_multiple_of": 8, "direction": "left"}, "texts", marks=slow
        ),
        pytest.param({"length": 30}, "ids", marks=slow),
    ],
)
def test_a_tokenizers_own_fields_and_padding_are_served(padding, data, tmp_path):
    module, tokenizer = zoo.seeded(WithFields), texts.word_pieces()
    tokenizer.post_processor = processors.TemplateProcessing(
        "$A:1 [SEP]:1 [CLS]:0", None, [("[CLS]", 2), ("[SEP]", 3)]
    )
    tokenizer.enable_truncation(30)
    if padding:
        tokenizer.enable_padding(pad_id=texts.PAD, pad_type_id=1, **padding)
    rows = TEXTS if data == "texts" else fields_of(tokenizer, TEXTS)
    variable = () if padding else "ids:1"
    model = load(exported(module, tmp_path, rows, tokenizer, variable=variable))
    for text, logits in zip(SERVED, model.predict(SERVED).logits, strict=True):
        own = module(
            **{name: torch.tensor(array) for name, array in fields_of(tokenizer, [text]).items()}
        )
        np.testing.assert_allclose(logits, own[0].detach(), atol=1e-5)


def as_file(module, folder):
    return save_with_old_exporter(
        module, {"ids": np.full((8, 5), 4)}, folder / "m.onnx", {"ids": [1]}
    )


def test_the_settings_that_transformers_saves_beside_a_tokenizer_apply(tmp_path):
    module, tokenizer = zoo.seeded(Unmasked), texts.word_pieces()
    (tmp_path / "tokenizer_config.json").write_text(
        '{"model_max_length": 6, "truncation_side": "left"}'
    )
    path = exported(as_file(module, tmp_path), tmp_path, TEXTS, variable="ids:1")
    tokenizer.enable_truncation(6, direction="left")
    text = "my invoice is late now with the courier"
    own = module(torch.tensor([tokenizer.encode(text).ids]))
    np.testing.assert_allclose(load(path).predict([text]).logits, own.detach(), atol=1e-5)


class WithPositions(Unmasked):
    def tokens(self, ids):
        return self.highway(self.embedding(ids) + torch.linspace(0, 1, 512)[: ids.size(1), None])


@pytest.mark.parametrize("kind", [Unmasked, WithPositions])
def test_a_long_text_is_cut_only_where_something_says_so(kind, tmp_path):
    file = as_file(zoo.seeded(kind), tmp_path)
    model = load(exported(file, tmp_path, TEXTS, variable="ids:1"))
    if kind is WithPositions:
        assert "cut to its first 512 tokens" in model.predict(["late " * 600]).warnings[0]
        return
    with pytest.raises(InputError, match=r"over the limit of 512 tokens.*--max-length"):
        model.predict(["late " * 600])


def test_a_bundle_of_one_length_is_verified_at_that_length_on_texts(tmp_path):
    module = zoo.seeded(lambda: Unmasked(padding_idx=1))
    tokenizer = texts.word_pieces()
    tokenizer.enable_padding(pad_id=1)
    bundle = exported(module, tmp_path, arrays_of(module, tokenizer, TEXTS))
    assert load(bundle).input_shapes == {"input": (14,)}
    assert verify(bundle, source=module, data=TEXTS, tokenizer=saved(tmp_path)).faults() == []


def test_something_must_tell_how_texts_were_padded_if_that_changes_the_answers(tmp_path):
    module, tokenizer = zoo.seeded(Unmasked), texts.word_pieces()
    tokenizer.enable_truncation(30)
    file = as_file(module, tmp_path)
    with pytest.raises(InputError, match=r"padding moves.*\.npz.*--variable ids:1"):
        exported(file, tmp_path, TEXTS, tokenizer)
    tokenizer.enable_padding(pad_id=texts.PAD)
    check_answers(exported(file, tmp_path, TEXTS, tokenizer), module, tokenizer)


def test_a_text_is_not_cut_short_of_the_tokens_that_the_users_code_reads(tmp_path):
    module, tokenizer = zoo.seeded(Unmasked), texts.word_pieces()
    tokenizer.enable_truncation(8)
    model = load(exported(as_file(module, tmp_path), tmp_path, TEXTS, tokenizer, variable="ids:1"))
    with pytest.raises(InputError, match="256 characters, which hold only 3 of the 8 tokens"):
        model.predict(["my" + " " * 300 + "invoice is late"])
    text = "invoice is late " * 30
    own = module(torch.tensor([tokenizer.encode(text).ids]))
    np.testing.assert_allclose(model.predict([text]).logits, own.detach(), atol=1e-5)


class BranchesOnLength(Unmasked):
    def forward(self, ids):
        tokens = self.tokens(ids)
        return self.head(tokens.amax(1) if ids.size(1) > 20 else tokens.mean(1))


class LongestByPositions(Unmasked):
    def __init__(self):
        super().__init__()
        self.positions = nn.Parameter(torch.randn(20, 6))

    def tokens(self, ids):
        return self.highway(self.embedding(ids) + self.positions[: ids.size(1)])


@slow
def test_a_text_is_not_cut_where_the_model_takes_another_branch(tmp_path):
    options = {"variable": "ids:1", "max_length": 30}
    model = load(exported(zoo.seeded(BranchesOnLength), tmp_path, TEXTS, **options))
    with pytest.raises(InputError, match=r"over the limit of 20 tokens.*--max-length"):
        model.predict(["late " * 25])
    model = load(exported(zoo.seeded(LongestByPositions), tmp_path, TEXTS, **options))
    assert "cut to its first 20 tokens" in model.predict(["late " * 25]).warnings[0]
