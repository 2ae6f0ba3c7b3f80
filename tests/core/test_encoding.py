"""A kind of input that has only the required methods works through every default."""

import numpy as np
import pytest

from highwaynet.core.batch import Encoded
from highwaynet.core.encoding import InstanceEncoding, Instances
from highwaynet.core.signature import Signature
from highwaynet.inputs import InputError


class Bits(InstanceEncoding):
    def accepts(self, instance, signature, place):
        return isinstance(instance, str)

    def encode_instances(self, instances, locator, check_images=None):
        for index, bits in enumerate(instances):
            if len(bits) != 2:
                raise InputError.at(locator.row(index), "is not two bits")
        return Encoded(np.array([list(map(int, bits)) for bits in instances]))

    def describe_instance(self, as_array):
        return "two bits"


BITS = Signature.single((2,), Bits())


@pytest.mark.parametrize(
    ("values", "rows"),
    [
        ("10", [[1, 0]]),
        (["01", np.ones(2), "10"], [[0, 1], [1, 1], [1, 0]]),
        (np.eye(2), [[1, 0], [0, 1]]),
    ],
)
def test_its_instances_mix_with_arrays(values, rows):
    np.testing.assert_array_equal(BITS.encode_python(values).array, np.float32(rows), strict=True)


@pytest.mark.parametrize(("bad", "message"), [("1", "is not two bits"), (5, "takes two bits")])
def test_its_errors_name_the_row_among_all(bad, message):
    with pytest.raises(InputError, match=rf"instances\[1\] .*{message}"):
        BITS.encode(Instances([[0, 0], bad]))
