"""Option records, which are declared once and serve as Python keywords and as command-line flags.

The command line imports every record, so a record's module must import neither numpy nor torch.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import wraps
from typing import Any, ClassVar, NamedTuple, TypeVar, get_args

Result = TypeVar("Result")


@dataclass(frozen=True)
class Flag:
    """Makes a record's field a keyword and a flag, as in `Annotated[int, Flag("Its help.")]`."""

    help: str
    metavar: str | None = None
    shown_default: str | None = None
    """What the help says of the default, where its value would say nothing."""
    given_as: Any = None
    """The flag's type, where Python takes more forms than a command line has."""


class Option(NamedTuple):
    name: str
    type: Any
    default: Any
    flag: Flag


@dataclass(frozen=True)
class Options:
    """The base of option records. A record checks and tidies its values in `__post_init__`."""

    heading: ClassVar[str | None] = None
    """Of the record's flags, in a command's help."""

    @classmethod
    def options(cls) -> Iterator[Option]:
        """Yields the fields that have a `Flag`."""
        for field in fields(cls):
            match get_args(field.type):
                case (python_type, Flag() as flag):
                    yield Option(field.name, python_type, field.default, flag)

    def given(self) -> dict[str, Any]:
        """Returns the options that are not at their defaults, as keywords."""
        values = [(field, getattr(self, field.name)) for field in fields(self)]
        return {field.name: value for field, value in values if not _is(value, field.default)}


def _is(value: object, default: object) -> bool:
    """Compares a value, which may be an array, with a plain default."""
    return type(value) is type(default) and value == default


def flag_name(option: str) -> str:
    return "--" + option.replace("_", "-")


def with_options(
    function: Callable[..., Result],
    annotate: Callable[[type[Options], Option], Any] = lambda _, option: option.type,
) -> Callable[..., Result]:
    """Gives a function a keyword for each option of the records that it takes.

    `def f(data, *, reading: ReadOptions)` is then called as `f(data, label="kind")`.
    """
    signature = inspect.signature(function)
    records: dict[str, type[Options]] = {}
    parameters = []
    for parameter in signature.parameters.values():
        record = parameter.annotation
        if not (inspect.isclass(record) and issubclass(record, Options)):
            parameters.append(parameter)
            continue
        records[parameter.name] = record
        for option in record.options():
            keyword = inspect.Parameter(option.name, parameter.KEYWORD_ONLY, default=option.default)
            parameters.append(keyword.replace(annotation=annotate(record, option)))
    parameters.sort(key=lambda parameter: parameter.kind)
    public = signature.replace(parameters=parameters)

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Result:
        try:
            given = public.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise TypeError(f"{function.__name__}() {error}") from None
        for name, record in records.items():
            own = [option.name for option in record.options() if option.name in given]
            given[name] = record(**{option: given.pop(option) for option in own})
        return function(**given)

    call.__signature__ = public  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call
