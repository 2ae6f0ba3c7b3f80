"""The options of `export` and `verify`. Each field is a Python keyword and a command-line flag."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Protocol, Self

from ..core.defaults import DATA_KINDS, DEFAULT_MAX_LENGTH
from ..core.errors import InputError, quoted
from ..core.options import Flag, Options

MAX_MAX_LENGTH = 2**16
MAX_ROWS = 256
"""How many of the data's rows an export is verified on."""
NO_PAD_ID = "none"
MAX_TAGS = 100
MAX_TAG_LENGTH = 2000
"""Of a key and its value together."""


class SupportsArray(Protocol):
    def __array__(self) -> Any: ...


StrPath = str | os.PathLike[str]
Data = StrPath | SupportsArray | Sequence[Any] | Mapping[str, Any]
"""A data set's name or file, an array of rows, a dict of them by parameter, or a list of texts."""
Names = str | Sequence[str]
Numbers = int | Names | Mapping[str, int | str | Sequence[int]]
"""Numbers for inputs: each as `NAME:N`, as on the command line, or in a dict by name."""
Files = StrPath | Sequence[StrPath] | Mapping[str, StrPath]
"""Files for inputs: each as `FILE` or `NAME:FILE`, or in a dict by name."""


@dataclass(frozen=True, kw_only=True)
class SourceOptions(Options):
    """What a source needs in order to run."""

    weights: Annotated[
        StrPath | None,
        Flag(
            "For a factory: safetensors or a saved state dict. KEY picks one of several.",
            "FILE[:KEY]",
            given_as=Path | None,
        ),
    ] = None
    data: Annotated[
        Data | None,
        Flag(f"Real rows to verify with: {DATA_KINDS}.", "DATA", given_as=str | None),
    ] = None


@dataclass(frozen=True, kw_only=True)
class InputOptions(Options):
    """What is said of a model's inputs and output: by the user, a tokenizer or a bundle.

    Inputs are named as the source's parameters are.
    """

    heading = "The model's inputs and output"

    tokenizer: Annotated[
        Files | None,
        Flag(
            "A tokenizer.json, so that the model takes strings. Repeat it for each input of ids.",
            "[NAME:]FILE",
            given_as=list[str] | None,
        ),
    ] = None
    variable: Annotated[
        Numbers,
        Flag(
            "An axis along which rows may differ. The batch is axis 0.",
            "NAME:AXIS",
            given_as=list[str],
        ),
    ] = ()
    min_length: Annotated[
        int | None,
        Flag(
            "The shortest that a variable axis may be.",
            shown_default="the shortest that the model runs on",
        ),
    ] = None
    max_length: Annotated[
        int | None,
        Flag(
            "The longest that a variable axis may be.",
            shown_default=f"{DEFAULT_MAX_LENGTH}, or a text model's own",
        ),
    ] = None
    pad_id: Annotated[
        Numbers,
        Flag(
            "The id that marks padding, or `none`.",
            "[NAME:]N",
            shown_default="the embedding's padding_idx",
            given_as=list[str],
        ),
    ] = ()
    mask: Annotated[
        Names, Flag("An input that tells real positions from padding.", "NAME", given_as=list[str])
    ] = ()
    lengths: Annotated[
        Names, Flag("An input that holds each row's length.", "NAME", given_as=list[str])
    ] = ()
    output: Annotated[
        int | str | None,
        Flag(
            "Which output holds the class scores, counting from 0.",
            "INDEX_OR_NAME",
            given_as=str | None,
        ),
    ] = None

    def __post_init__(self) -> None:
        for name in ("variable", "pad_id", "mask", "lengths"):
            given = getattr(self, name)
            object.__setattr__(self, name, () if given is None else _texts(given))

    def check(self) -> None:
        """Refuses a user's bad values. A tokenizer's or a bundle's lengths have no such limits."""
        if self.max_length is not None and not 2 <= self.max_length <= MAX_MAX_LENGTH:
            raise InputError(
                f"--max-length is {self.max_length}; it must be from 2 to {MAX_MAX_LENGTH}"
            )
        if self.min_length is not None and self.min_length < 1:
            raise InputError(f"--min-length is {self.min_length}; it must be at least 1")
        self.variable_axes()
        self.pad_ids()

    def variable_axes(self) -> list[tuple[str, int]]:
        form = "NAME:AXIS, as in ids:1"
        return [_named_number(text, "--variable", form) for text in _texts(self.variable)]

    def pad_ids(self) -> list[tuple[str, int | None]]:
        """Returns names and ids. No name means every input of ids, and None means no padding."""
        return [_named_pad_id(text) for text in _texts(self.pad_id)]

    def tokenizer_files(self) -> dict[str, Path]:
        """Returns them by input. No name means the first input."""
        given = self.tokenizer
        if isinstance(given, Mapping):
            return {str(name): Path(file) for name, file in given.items()}
        if isinstance(given, str | os.PathLike):
            given = [given]
        files: dict[str, Path] = {}
        for name, file in map(_named_file, given or ()):
            if files.setdefault(name, file) != file:
                target = quoted(name) if name else "the first input"
                raise InputError(
                    f"--tokenizer gives {target} two files; name each one's input, as in "
                    "--tokenizer words:words.json --tokenizer letters:letters.json"
                )
        return files

    def with_defaults(self, implied: "InputOptions") -> Self:
        """Adds what the source says of its inputs. The user's pad id or length overrides it."""
        named = {name for name, _ in self.pad_ids()}
        pad_ids = list(_texts(self.pad_id))
        for text in _texts(implied.pad_id):
            name, _ = _named_pad_id(text)
            if named.isdisjoint(("", name)):
                pad_ids.insert(0, text)
        return replace(
            self,
            variable=_texts(self.variable) + _texts(implied.variable),
            max_length=self.max_length or implied.max_length,
            pad_id=pad_ids,
            mask=(*self.mask, *implied.mask),
            lengths=(*self.lengths, *implied.lengths),
        )


@dataclass(frozen=True, kw_only=True)
class AccuracyOptions(Options):
    """The rows that accuracy is measured on, and the limits that it must meet."""

    heading = "Accuracy"

    test: Annotated[
        Data | None,
        Flag("Labelled rows.", "DATA", "--data, or a checkpoint's own", given_as=str | None),
    ] = None
    min_accuracy: Annotated[float | None, Flag("Fail under this accuracy.", "PERCENT")] = None
    max_drop: Annotated[
        float | None,
        Flag(
            "Fail if the served version is better by more than this. "
            "A smaller drop does not stage it.",
            "POINTS",
        ),
    ] = None

    def __post_init__(self) -> None:
        for flag, value in (("--min-accuracy", self.min_accuracy), ("--max-drop", self.max_drop)):
            if value is not None and not 0 <= value <= 100:
                raise InputError(f"{flag} is {value:g}; it is in percent, from 0 to 100")

    @property
    def has_limits(self) -> bool:
        return self.min_accuracy is not None or self.max_drop is not None

    @property
    def min_share(self) -> float:
        """`min_accuracy` from 0 to 1. One of at most 1 is so already, as nobody means 0.95%."""
        least = self.min_accuracy or 0
        return least / 100 if least > 1 else least


@dataclass(frozen=True, kw_only=True)
class ReleaseOptions(Options):
    """What the new version holds and accepts, and whether it may take the traffic."""

    labels: Annotated[
        Sequence[str] | None, Flag("The classes' names in order, as A,B,C.", given_as=str | None)
    ] = None
    expect_layers: Annotated[int | None, Flag("Fail unless it has this many gated layers.")] = None
    examples: Annotated[int, Flag("Put this many real rows in the bundle, for the explorer.")] = 0
    impute: Annotated[
        bool, Flag("For your own model of a table: take an empty cell as its column's median.")
    ] = False
    promote: Annotated[
        bool, Flag("Do not stage it, even if it is less accurate or takes other inputs or labels.")
    ] = False
    tag: Annotated[
        Names | Mapping[str, str | int],
        Flag(
            "A fact for clients to read, such as a training run's id. Repeat it for more.",
            "KEY=VALUE",
            given_as=list[str],
        ),
    ] = ()

    def __post_init__(self) -> None:
        if not 0 <= self.examples <= MAX_ROWS:
            raise InputError(f"examples is {self.examples}; it must be from 0 to {MAX_ROWS}")
        self.tags()

    def tags(self) -> dict[str, str]:
        if isinstance(self.tag, Mapping):
            pairs = [(str(key), _tag_value(value)) for key, value in self.tag.items()]
        else:
            pairs = [_split_tag(text) for text in _texts(self.tag or ())]
        if len(pairs) > MAX_TAGS:
            raise InputError(f"there are {len(pairs)} tags, and the limit is {MAX_TAGS}")
        tags: dict[str, str] = {}
        for key, value in pairs:
            _check_tag(key, value)
            if tags.setdefault(key, value) != value:
                raise InputError(f"--tag gives {quoted(key)} two values; keep one")
        return tags


def _tag_value(value: object) -> str:
    return "" if value is None else str(value)


def _split_tag(text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not separator:
        raise InputError(f"--tag is {quoted(text)}; it takes KEY=VALUE, as in run=4f2a")
    return key.strip(), value.strip()


def _check_tag(key: str, value: str) -> None:
    text = f"{key}={value}"
    if not (key and value):  # As when a script's variable is not set.
        raise InputError(f"--tag is {quoted(text)}; it needs both a key and a value")
    if len(text) > MAX_TAG_LENGTH or not text.isprintable():
        raise InputError(
            f"--tag is {quoted(text)}; it must be one line of up to {MAX_TAG_LENGTH} characters"
        )


def _texts(given: object) -> tuple[str, ...]:
    """Returns an option's values as the command line would give them."""
    if isinstance(given, Mapping):
        texts = []
        for name, own in given.items():
            texts += [f"{name}:{text}" for text in _texts(own)]
        return tuple(texts)
    if isinstance(given, Iterable) and not isinstance(given, str):
        return tuple(map(str, given))
    return (str(given),)


def _named_file(given: StrPath) -> tuple[str, Path]:
    """Splits `NAME:FILE`. A path may have a colon, and so may the name of an ONNX file's input."""
    if not isinstance(given, str) or Path(given).exists():
        return "", Path(given)
    colons = [index for index, character in enumerate(given) if character == ":"]
    for colon in colons:
        if Path(given[colon + 1 :]).exists():
            return given[:colon], Path(given[colon + 1 :])
    name, _, file = given.partition(":")
    is_drive = bool(Path(given).drive)
    if file and name.isidentifier() and not is_drive:
        return name, Path(file)
    return "", Path(given)


def _named_number(text: str, flag: str, form: str) -> tuple[str, int]:
    name, _, number = text.rpartition(":")
    if not re.fullmatch(r"-?[0-9]{1,18}", number):
        raise InputError(f"{flag} is {quoted(text)}; it takes {form}")
    return name, int(number)


def _named_pad_id(text: str) -> tuple[str, int | None]:
    name, _, value = text.rpartition(":")
    if value == NO_PAD_ID:
        return name, None
    return _named_number(text, "--pad-id", f"N or NAME:N, as in ids:0, or {NO_PAD_ID}")
