"""`InstanceEncoding`: everything that differs between kinds of input, such as images and texts."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from .batch import Batch, Encoded
from .locations import INSTANCES, Locator, Place
from .nested_lists import as_lists
from .record import Record
from .types import Array, Shape

if TYPE_CHECKING:
    from .signature import Signature

CheckImages = Callable[[list[int]], None]
"""Is given each image's number of pixels before any is decoded, and raises to refuse them."""

Uniform = Callable[[float, float, Shape], Array]
"""Returns random numbers from a low to a high value, in a shape."""

PrintedNulls = dict[int, dict[str, str]]
"""Words such as `None` that may mean an empty cell: by row, and then by column name or index."""


def allow_any_images(pixels: list[int]) -> None:
    """The `CheckImages` of a caller that has no limits."""


@dataclass(slots=True)
class Instances:
    """A request's rows as Python values: nested lists, objects of them, or an encoding's own."""

    items: list[Any] | Array
    """Rows that are each `Signature.flat_values` numbers may be one array."""
    check_each: bool = True
    """False if the lists are known to hold no boolean, NaN or infinity, which saves a pass."""
    locator: Locator = INSTANCES
    printed_nulls: PrintedNulls | None = None
    """The words that cells were read from, for the prediction log."""


class TableColumns(NamedTuple):
    """The columns of the table that a model was made from."""

    inputs: Sequence[str]
    label: str | None
    unused: Collection[str]
    categorical: Mapping[str, Collection[str]] = {}
    """Those of the inputs whose cells are text, with their categories. The others' are numbers."""
    label_position: int | None = None
    """How many of the inputs came before the label, if that is known."""

    @property
    def categories(self) -> set[str]:
        """Of all the inputs."""
        return set().union(*self.categorical.values())

    @property
    def names(self) -> list[str]:
        return [*self.inputs, *self.unused, *filter(None, [self.label])]

    @property
    def are_numbered(self) -> bool:
        """Whether they are 1, 2 and so on, as in a table with no header."""
        return set(self.names) == {str(number) for number in range(1, len(self.names) + 1)}


class OtherReading(NamedTuple):
    """Another way in which a model may have been given its rows in training."""

    description: str
    rows: Array
    fix: str


class InstanceEncoding(Record):
    """A kind of input. It is stored in checkpoints and bundles.

    Any model takes arrays of its own numbers. An encoding adds other instances, such as image
    files, and turns them into those numbers. Each default here is that of plain arrays, so a new
    kind needs only `accepts`, `encode_instances` and `describe_instance`.
    """

    kind_name: ClassVar[str] = "arrays"
    """What a model of this kind takes, for a message."""
    has_scale: ClassVar[bool] = True
    """Whether the rows are warned of when their range is unlike that of the model's data."""
    has_pixels: ClassVar[bool] = False
    """Whether the values are shades, and so neither ids nor padding, even where they are whole."""
    has_cells: ClassVar[bool] = False
    """Whether a row is a table's cells."""
    takes_records: ClassVar[bool] = False
    """Whether an instance may be an object by column name."""
    has_tokens: ClassVar[bool] = False
    """Whether an instance may be a string, which becomes tokens."""
    media_types: ClassVar[tuple[str, ...]] = ()
    """Of the files that a request may have as its body, or in a form."""
    example_json: ClassVar[str] = "[0, 1, ...]"
    """An instance, for a message."""
    misfit_hint: ClassVar[str] = ""
    """What to try when a user's model fails on rows of this kind."""

    # From instances to rows.

    def accepts(self, instance: Any, signature: "Signature", place: Place) -> bool:
        """Returns whether an instance is for `encode_instances`, and not the model's numbers."""
        return False

    def encode_instances(
        self,
        instances: Sequence[Any],
        locator: Locator,
        check_images: CheckImages = allow_any_images,
    ) -> Encoded:
        """Returns a row for each instance. Raises InputError at the place of a bad one."""
        raise NotImplementedError

    def to_batch(self, rows: Array, signature: "Signature", locator: Locator) -> Batch:
        """Returns the model's inputs for rows that this encoding made, which need no warning."""
        return Batch(signature.encode_array(rows, locator).arrays)

    def check_numbers(self, rows: Array, locator: Locator) -> None:
        """Refuses rows that came as the model's numbers, and that no instance could give."""

    def from_python(self, values: Any, signature: "Signature") -> Any:
        """Returns what a caller of `Predictor.predict` holds, in a form that a request has."""
        items = values if isinstance(values, list | tuple) else [values]
        for index, item in enumerate(items):
            if self.accepts(item, signature, INSTANCES.row(index)):
                return Instances(as_lists(items))
        return values

    # The cost of a request, which is known before it is encoded.

    def max_fields(self) -> int:
        """Returns how many fields an instance that is an object may have."""
        return 1

    def is_slow(self, instances: Sequence[Any]) -> bool:
        """Returns whether encoding these takes more than a few milliseconds."""
        return False

    def max_bytes(self, instances: Sequence[Any], signature: "Signature") -> int:
        """Returns about how much memory their rows can take, beyond the smallest rows'."""
        return 0

    # From rows back to instances.

    def decode_rows(self, rows: Batch, signature: "Signature") -> list[Any] | None:
        """Returns the instances that would give these rows, or None if arrays serve best."""
        return None

    def tokens(self, rows: Batch, signature: "Signature") -> Array:
        """Returns each row's tokens, as a ragged array. It is for one that `has_tokens`."""
        raise NotImplementedError

    def example(self, signature: "Signature") -> Any | None:
        """Returns an instance for the API's page, or None for an array."""
        return None

    def random_rows(
        self, count: int, uniform: Uniform, random: np.random.Generator
    ) -> Array | None:
        """Returns rows for a load test, or None if any numbers in the usual range will do."""
        return None

    # Descriptions.

    def describe_instance(self, as_array: str) -> str:
        """Returns what an instance should be. `as_array` describes one that is an array."""
        return as_array

    def summary(self) -> list[str]:
        """Returns the lines that training prints about how it reads the data."""
        return []

    # Comparing with an earlier version. Clients see what these give, so it holds no cell.

    def changes_from(self, old: "InstanceEncoding") -> Iterator[str]:
        """Yields each way in which instances that suited `old` would be refused or misread."""
        return iter(())

    def recoding_from(self, old: "InstanceEncoding") -> str | None:
        """Returns why the same instances give other arrays, as they may after any training."""
        return None

    # Tables.

    @property
    def table_columns(self) -> TableColumns | None:
        """Those that it is read from by name, if it was made from a table."""
        return None

    @property
    def value_names(self) -> tuple[str, ...]:
        """The column that each of a row's values comes from, if it `has_cells`."""
        return ()

    # Exporting.

    def fitted(
        self, signature: "Signature", rows: Array, *, is_own: bool, impute: bool
    ) -> Self | None:
        """Returns the encoding to store, once the inputs' types, ids and axes are known.

        It is None if the model can take only arrays. `is_own` says that `train` made the model.
        """
        if signature.flat_values is None or signature.inputs[0].ids:
            return None
        return self

    def framing(self, rows: Array) -> Record | None:
        """Returns where the ink lies in these rows, if they are drawings that share a framing."""
        return None

    def other_readings(self, rows: Array) -> Iterator[OtherReading]:
        """Yields the readings of these rows that a model must not be clearly better on."""
        return iter(())

    def order_question(self) -> str | None:
        """Returns what to ask of a user whose model takes a row as a vector, in no known order."""
        return None

    # Storing.

    @property
    def attachment_names(self) -> list[str]:
        """The names of the files that are stored beside this record."""
        return []

    @property
    def attachments(self) -> dict[str, str]:
        """Those files' contents by name, once they have been read."""
        return {}

    def with_attachments(self, contents: Mapping[str, str]) -> Self:
        return self

    def check_probe(self) -> None:
        """Raises CheckError if it no longer encodes as it did at export."""
