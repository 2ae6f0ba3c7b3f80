"""`TokenizerFiles`: gives each file of `--tokenizer` its input, of words or of characters."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from ...core.defaults import DEFAULT_MAX_LENGTH
from ...core.errors import InputError, listed, quoted
from ...core.input_spec import VARIABLE
from ...core.signature import INPUT
from ...core.types import Shape
from ...inputs.encodings.text import TextEncoding
from ...inputs.encodings.words import WordInput
from ..options import InputOptions
from .tokenizer_file import TokenizerFile
from .tokenizing import Tokenizing

DEFAULT_MAX_WORD_LENGTH = 100
"""Along a variable axis of characters, if their tokenizer sets none."""
SPELLED = (VARIABLE, VARIABLE)
"""The shape of a row of words and their characters."""


@dataclass(frozen=True)
class TokenizerFiles:
    files: Mapping[str, TokenizerFile]
    """By the name that the user gave, which may be empty."""
    options: InputOptions
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    """Of a row, by parameter, where an ONNX file, a bundle or the data tells it."""
    all_spell: bool = False
    """Whether every file is for a word's characters, where no shape says otherwise."""

    @classmethod
    def read(cls, options: InputOptions) -> Self | None:
        paths = options.tokenizer_files()
        if not paths:
            return None
        return cls({name: TokenizerFile.read(path) for name, path in paths.items()}, options)

    @property
    def encoding(self) -> TextEncoding:
        """One to read the data's texts with, before the model's inputs are known."""
        return TextEncoding()

    @property
    def are_of_characters(self) -> bool:
        return all(file.is_of_characters for file in self.files.values())

    def with_shapes(self, shapes: Mapping[str, Shape]) -> Self:
        return replace(self, shapes={**self.shapes, **shapes})

    def for_parameters(self, parameters: Sequence[str]) -> Tokenizing:
        """Returns how texts fill a model that has these parameters."""
        files = self._by_parameter(parameters)
        spelled = [name for name in files if self._spells(name, files, parameters)]
        pad_ids = {name: self._pad_id(name, file, parameters) for name, file in files.items()}
        variable = self._variable_members(parameters)
        splitter = next((file for name, file in files.items() if name not in spelled), None)
        varies = any(at != 2 or name not in spelled for name, at in variable)
        tokenizing = self._of_splitter(splitter, pad_ids, varies=varies)
        if len(files) == 1 and not spelled:
            return tokenizing

        inputs = []
        widths = {}
        for name, file in files.items():
            if name not in spelled:
                _check_has_whole_words(name, file)
                content = tokenizing.encoding.tokenizer_json if file is splitter else file.content()
                inputs.append(WordInput(parameter=name, tokenizer_json=content))
                continue
            width = None if (name, 2) in variable else self._fixed_width(name, file)
            if width:
                widths[name] = width
            inputs.append(_spelled_input(name, file, pad_ids[name], width))
        words = {"tokenizer": "words", "word_inputs": tuple(inputs), "tokenizer_json": None}
        encoding = tokenizing.encoding.model_copy(update=words)
        return replace(tokenizing, encoding=encoding, fixed_widths=widths, shapes=self.shapes)

    def _by_parameter(self, parameters: Sequence[str]) -> dict[str, TokenizerFile]:
        """Returns the files in the order of the parameters."""
        files: dict[str, TokenizerFile] = {}
        for given, file in self.files.items():
            name = _parameter(given, parameters)
            if name not in parameters:
                raise InputError(
                    f"--tokenizer names {quoted(given)}; the model's inputs are "
                    f"{listed(parameters, 20)}"
                )
            if files.setdefault(name, file) is not file:
                raise InputError(
                    f"--tokenizer gives {quoted(name)} two files, since one with no name is for "
                    "the first input; name each one's input"
                )
        if parameters[0] not in files:
            raise InputError(
                f"--tokenizer has no file for {quoted(parameters[0])}; a text model's first input "
                "must take ids, of its tokens or of their characters"
            )
        return {name: files[name] for name in parameters if name in files}

    def _variable_members(self, parameters: Sequence[str]) -> list[tuple[str, int]]:
        return [(_parameter(name, parameters), at) for name, at in self.options.variable_axes()]

    def _spells(
        self, name: str, files: Mapping[str, TokenizerFile], parameters: Sequence[str]
    ) -> bool:
        """Returns whether an input takes [words, characters], and not one id a token."""
        if name in self.shapes:
            return len(self.shapes[name]) == 2 and 1 not in self.shapes[name]
        if self.all_spell or (name, 2) in self._variable_members(parameters):
            return True
        return files[name].is_of_characters and not self.are_of_characters

    def _pad_id(self, name: str, file: TokenizerFile, parameters: Sequence[str]) -> int | None:
        pad_id = file.pad_id
        # One with no name goes first, so that a named one overrides it.
        for given, own in sorted(self.options.pad_ids(), key=lambda pair: pair[0]):
            if not given or _parameter(given, parameters) == name:
                pad_id = own
        return pad_id

    def _fixed_width(self, name: str, file: TokenizerFile) -> int | None:
        *_, width = self.shapes.get(name, SPELLED)
        return file.fixed_length if width == VARIABLE else width

    def _of_splitter(
        self, file: TokenizerFile | None, pad_ids: dict[str, int | None], *, varies: bool
    ) -> Tokenizing:
        """Returns how a text is cut and padded, by the file that splits it, if one does."""
        options = self.options
        if file is None:
            encoding = TextEncoding(max_length=options.max_length or DEFAULT_MAX_LENGTH)
            has_limit = options.max_length is not None
            return Tokenizing(encoding, pad_ids, options=options, has_limit=has_limit)

        fixed_length = None if varies else file.fixed_length
        multiple = 1 if varies or fixed_length else file.pad_multiple
        limit = options.max_length or file.truncation or fixed_length or file.config.max_length
        max_length = limit or DEFAULT_MAX_LENGTH
        changes = {}
        if file.config.truncation_side == "left" and not file.tokenizer.truncation:
            changes["truncation"] = {
                "direction": "Left",
                "max_length": max_length,
                "strategy": "LongestFirst",
                "stride": 0,
            }
        pads_start = file.tokenizer.padding.get("direction", file.config.padding_side) == "left"
        encoding = TextEncoding.of_tokenizer(file.content(**changes), max_length)
        encoding = encoding.model_copy(update={"pads_start": pads_start, "pad_multiple": multiple})
        return Tokenizing(encoding, pad_ids, fixed_length, options, has_limit=limit is not None)


def _parameter(given: str, parameters: Collection[str]) -> str:
    """Returns the parameter that a flag means. The first also goes by no name, `x` or `input`."""
    if given not in parameters and given in ("", "x", INPUT):
        return next(iter(parameters))
    return given


def _check_has_whole_words(name: str, file: TokenizerFile) -> None:
    """Refuses a tokenizer with tokens that are no words, since nothing tells their characters."""
    tokenizer = file.tokenizer
    where = f"{file.path}, the tokenizer of {quoted(name)},"
    if tokenizer.model_type != "WordLevel":
        raise InputError(
            f"{where} is a {tokenizer.model_type}, which splits words into pieces, and the inputs "
            "of a model with several tokenizers go word by word; give it a WordLevel tokenizer, or "
            "leave out --tokenizer and send ids"
        )
    if tokenizer.special_tokens:
        raise InputError(
            f"{where} adds special tokens to a text, and nothing tells what the other inputs have "
            "for them; remove its post_processor and add them in the model's forward, or leave out "
            "--tokenizer and send ids"
        )


def _spelled_input(
    name: str, file: TokenizerFile, pad_id: int | None, width: int | None
) -> WordInput:
    """`width` is that of a fixed axis of characters."""
    tokenizer = file.tokenizer
    where = f"{file.path}, the tokenizer of {quoted(name)},"
    letters = sorted(token for token in tokenizer.vocabulary if len(token) == 1 and token.isalnum())
    sample = "".join(letters[:3])
    if len(sample) < 2 or _is_one_unknown_token(file, sample):
        raise InputError(
            f"{where} does not split a word into its characters; it needs them in its vocabulary, "
            'and a pre_tokenizer such as Split(Regex("."), "isolated")'
        )
    if file.pad_multiple > 1 and not width:
        raise InputError(
            f"{where} pads to a multiple of {file.pad_multiple}, which is not supported for a "
            "word's characters; have it pad to one length, or to the longest"
        )
    max_length = file.truncation or width or DEFAULT_MAX_WORD_LENGTH
    if width:
        max_length = min(max_length, width)
    if max_length <= tokenizer.special_tokens:
        raise InputError(f"{where} leaves no room beside its markers in a length of {max_length}")
    return WordInput(
        parameter=name,
        spells=True,
        max_length=max_length,
        cuts=max_length == file.truncation,
        padded_length=width or 1,
        pads_start=tokenizer.padding.get("direction") == "left",
        pad_id=pad_id,
        tokenizer_json=file.content(),
    )


def _is_one_unknown_token(file: TokenizerFile, word: str) -> bool:
    try:
        return file.tokenizer.own_ids(word) == [file.tokenizer.unknown_id]
    except InputError:
        return True
