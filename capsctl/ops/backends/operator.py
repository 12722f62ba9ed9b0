"""A tuned kernel as a PyTorch operator, which `torch.compile` and meta tensors can pass through.

This is `torch.library.custom_op` in parts, as that one imports the compiler at its first call.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Tensors = list[Tensor]


def define_operator(
    name: str,
    arguments: str,
    *,
    forward: Callable[..., Tensors],
    shapes: Callable[..., Tensors],
    backward: Callable[..., Sequence[Tensor | None]],
    reference: Callable[..., Sequence[Tensor]],
    results: int = 1,
    saved_from: int = 1,
) -> Callable[..., Tensors]:
    """Register a kernel and its gradient with PyTorch, and return the operator.

    `arguments` is a schema that starts with the tensors that can have gradients.
    `forward(*inputs)` gives its `results` and then any scratch; `shapes` gives the same, empty.
    `backward(gradients, saved, wanted, *inputs)` gets the outputs from `saved_from` on, and gives
    a gradient for each leading input that is wanted. Second derivatives go through `reference`.
    """
    forward_name, backward_name = f"capsctl::{name}", f"capsctl::{name}_backward"
    torch.library.define(forward_name, f"({arguments}) -> Tensor[]")
    torch.library.impl(forward_name, "default", forward)
    torch.library.register_fake(forward_name, shapes)

    def empty_gradients(
        grads: Tensors, saved: Tensors, wanted: list[bool], *inputs: Any
    ) -> Tensors:
        """Give the gradients' shapes alone, for tracing."""
        return [
            torch.empty_like(x) for x, is_wanted in zip(inputs, wanted, strict=True) if is_wanted
        ]

    def gradients(grads: Tensors, saved: Tensors, wanted: list[bool], *inputs: Any) -> Tensors:
        """Run the backward kernel, and keep the gradients that are wanted."""
        found = zip(backward(grads, saved, wanted, *inputs), inputs, wanted, strict=False)
        return [
            _laid_out_as(grad, x) for grad, x, is_wanted in found if is_wanted and grad is not None
        ]

    schema = f"(Tensor[] grads, Tensor[] saved, bool[] wanted, {arguments}) -> Tensor[]"
    torch.library.define(backward_name, schema)
    torch.library.impl(backward_name, "default", gradients)
    torch.library.register_fake(backward_name, empty_gradients)

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
        """Keep what the backward pass needs. Tensors must be kept apart from other inputs."""
        ctx.mark_non_differentiable(*output[results:])
        ctx.set_materialize_grads(False)  # the scratch would get zeros
        ctx.places = [at for at, x in enumerate(inputs) if isinstance(x, Tensor)]
        ctx.others = [None if isinstance(x, Tensor) else x for x in inputs]
        ctx.result_shapes = [result.shape for result in output[:results]]
        ctx.save_for_backward(*(inputs[at] for at in ctx.places), *output[saved_from:])

    def differentiate(ctx: Any, upstream: list[Tensor | None]) -> tuple[Any, ...]:
        """Give autograd a gradient, or None, for each input."""
        inputs, saved = list(ctx.others), list(ctx.saved_tensors)
        for at in ctx.places:
            inputs[at] = saved.pop(0)
        wanted = [need is True for need in ctx.needs_input_grad]
        grads = [
            inputs[0].new_zeros(shape) if grad is None else grad
            for grad, shape in zip(upstream, ctx.result_shapes, strict=False)
        ]
        if torch.is_grad_enabled():  # create_graph=True
            found = _reference_gradients(reference, grads, wanted, inputs)
        else:
            found = getattr(torch.ops.capsctl, f"{name}_backward")(grads, saved, wanted, *inputs)
        nothing = [[None] * len(x) if isinstance(x, list) else None for x in inputs]
        return tuple(
            found.pop(0) if is_wanted else no for is_wanted, no in zip(wanted, nothing, strict=True)
        )

    torch.library.register_autograd(forward_name, differentiate, setup_context=save)
    return getattr(torch.ops.capsctl, name).default


def _laid_out_as(grad: Tensor, x: Tensor) -> Tensor:
    """Give a gradient its input's strides, as compiled code relies on what tracing promised."""
    promised = torch.empty_like(x, device="meta").stride()
    return grad if grad.stride() == promised else torch.empty_like(x).copy_(grad)


def _reference_gradients(
    reference: Callable[..., Sequence[Tensor]],
    grads: Tensors,
    wanted: list[bool],
    inputs: list[Any],
) -> Tensors:
    """Differentiate the reference instead, so that the gradients have gradients of their own."""
    # Aliases, as one input may be computed from another, and its share would count twice.
    inputs = [x.view_as(x) if is_wanted else x for x, is_wanted in zip(inputs, wanted, strict=True)]
    pairs = [(y, g) for y, g in zip(reference(*inputs), grads, strict=True) if y.requires_grad]
    outputs, upstream = zip(*pairs, strict=True)
    leaves = [x for x, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]
    return list(torch.autograd.grad(outputs, leaves, upstream, create_graph=True))
