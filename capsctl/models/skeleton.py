"""Building a model for its shapes alone, which takes no memory however large it is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class _SkipNormalDraws(TorchFunctionMode):
    """Leaves a tensor as it is, where it would be filled from a normal distribution."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.normal_ or func is nn.init.normal_:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


@contextmanager
def shapes_only() -> Iterator[None]:
    """Put the tensors that are made inside the block on PyTorch's meta device.

    They have no values, so random weights need not be drawn. That saves over a second: on this
    device, `normal_` and most arithmetic first import PyTorch's whole compiler.
    """
    with torch.device("meta"), _SkipNormalDraws():
        yield
