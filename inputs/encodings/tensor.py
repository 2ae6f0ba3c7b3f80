"""The encoding of a model that takes plain arrays."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from ...core.input_spec import CheckImages, Encoded
from ...core.locations import Locator
from ...core.record import Record


class TensorEncoding(Record):
    """Numbers, as they are. Any scaling is inside the graph."""

    kind: Literal["tensor"] = "tensor"

    def accepts(self, instance: object) -> bool:
        return False

    def describe_instance(self, as_array: str) -> str:
        return as_array

    def max_fields(self) -> int:
        return 1

    def is_slow(self, instances: Collection[Any]) -> bool:
        return False

    def encode_instances(
        self, instances: Mapping[int, Any], check_images: CheckImages, locator: Locator
    ) -> Encoded:
        raise TypeError("a tensor's instances are all arrays")
