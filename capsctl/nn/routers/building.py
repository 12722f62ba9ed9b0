"""From a plug-in to an entry of the registry, and from an entry to a `Router`."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch import Tensor

from capsctl.config.plugins import load_plugins, origin
from capsctl.config.registry import ROUTER_INPUTS, ROUTERS, Entry, options_of
from capsctl.errors import UserError, plugin_code
from capsctl.nn.routers.base import Router, Shape
from capsctl.ops.kernels import check_choice


class FunctionRouter(Router):
    def __init__(self, function: Callable[..., tuple[Tensor, Tensor]]) -> None:
        super().__init__()
        self.function = function

    def forward(self, votes: Tensor, *arguments: Any, **more: Any) -> tuple[Tensor, Tensor]:
        return self.function(votes, *arguments, **more)


def router_entry(code: Any) -> Entry:
    """The first parameter gets the votes, and a second without a default gets the iterations."""
    is_class = inspect.isclass(code)
    if not (issubclass(code, Router) if is_class else inspect.isfunction(code)):
        raise UserError(f"A router is a function or a subclass of capsctl.nn.Router, not {code}.")
    parameters = list(inspect.signature(code.forward if is_class else code).parameters.values())
    parameters = parameters[is_class:]  # less `self`
    given = [p.name for p in parameters[:1] + [p for p in parameters[1:2] if p.default is p.empty]]
    takes = {p.name for p in parameters} & set(ROUTER_INPUTS)
    if len(given) == 2:
        takes.add("iterations")
    options = options_of(code, ["shape", "weight_shape"] if is_class else [*given, *takes])
    return Entry(code, options, sorted(takes), origin(code))


def build_router(name: str, children: int, weight: Tensor, options: Mapping[str, Any]) -> Router:
    if name not in ROUTERS:
        load_plugins()
    check_choice("routing", name, ROUTERS)
    entry = ROUTERS[name]
    code, options = entry.code(), dict(entry.options.model_validate(options))
    if not inspect.isfunction(code):
        shape = Shape(children, weight.shape[1], weight.shape[3])
        known, asked = {"shape": shape, "weight_shape": weight.shape}, inspect.signature(code)
        given = {key: value for key, value in known.items() if key in asked.parameters}
        with plugin_code(f"the router '{name}'"):
            router = code(**given, **options)
    else:
        router = FunctionRouter(partial(code, **options))
    router.name, router.takes = name, entry.takes
    return router
