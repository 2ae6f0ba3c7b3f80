"""Every private PyTorch API and name that highwaynet uses.

No public API shows each operation that a forward runs and lets its result be replaced, so tracing
needs these. Any minor release may change them, which is why pyproject.toml has an upper bound on
torch. To raise the bound, check this module against the new release and run the tests.
"""

import traceback
from typing import Any

from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, is_concrete_int
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes as outside_operator_modes
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

__all__ = [
    "COMPILED_PREFIX",
    "EXTRA_STATE",
    "FakeTensor",
    "GuardOnDataDependentSymNode",
    "OperatorMode",
    "WeakIdKeyDictionary",
    "is_concrete_int",
    "is_packed_weight",
    "outside_operator_modes",
    "tree_leaves",
    "tree_map_only",
    "unwrap_compiled",
    "view_base",
    "wanted_a_number",
]

COMPILED_PREFIX = "_orig_mod."
"""What `torch.compile` puts before each name in a state dict."""
EXTRA_STATE = "_extra_state"
"""Ends the name of a state dict's entry that need not be a tensor."""

_PUBLIC_OPERATOR_NAMES = {
    "_embedding_bag": "embedding_bag",
    "_embedding_bag_forward_only": "embedding_bag",
    "_local_scalar_dense": "item",
    "_log_softmax": "log_softmax",
    "_native_batch_norm_legit_no_training": "native_batch_norm",
    "_reshape_alias": "view",
    "_softmax": "softmax",
    "_to_copy": "to",
    "_unsafe_view": "view",
}


class OperatorMode(TorchDispatchMode):
    """A context in which every ATen operator call goes through `call_operator`."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def call_operator(self, name: str, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Runs the operator. A private one that tracing knows has its public equivalent's name."""
        raise NotImplementedError

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        public_name = _PUBLIC_OPERATOR_NAMES.get(name, name)
        return self.call_operator(public_name, func, args, dict(kwargs or {}))


def view_base(tensor: Tensor) -> Tensor | None:
    """Returns the tensor that this one is a view of, if any."""
    return tensor._base


def unwrap_compiled(module: nn.Module) -> nn.Module:
    """Returns the module that `torch.compile` wrapped, or else the module itself."""
    return getattr(module, "_orig_mod", module)


def is_packed_weight(name: str) -> bool:
    """Returns whether a state dict's entry is one of a quantised module's packed weights."""
    return "_packed_params" in name


def wanted_a_number(error: GuardOnDataDependentSymNode) -> bool:
    """Returns whether the traced code asked for a value of the data, and not for a truth."""
    functions = {frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)}
    return not functions.isdisjoint({"guard_int", "guard_float"})
