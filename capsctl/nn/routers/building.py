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
    """A `Router` around a plug-in that is a plain function."""

    def __init__(self, function: Callable[..., tuple[Tensor, Tensor]]) -> None:
        super().__init__()
        self.function = function

    def forward(self, votes: Tensor, *arguments: Any, **more: Any) -> tuple[Tensor, Tensor]:
        return self.function(votes, *arguments, **more)


def router_entry(code: Any) -> Entry:
    """Describe a plug-in's function or `Router` class for the registry, from its signature.

    Its first parameter gets the votes, and a second one without a default gets the iterations.
    """
    is_class = inspect.isclass(code)
    if is_class and issubclass(code, Router):
        parameters = list(inspect.signature(code.forward).parameters.values())[1:]  # less `self`
    elif inspect.isfunction(code):
        parameters = list(inspect.signature(code).parameters.values())
    else:
        raise UserError(f"A router is a function or a subclass of capsctl.nn.Router, not {code}.")

    takes = {parameter.name for parameter in parameters} & set(ROUTER_INPUTS)
    positional = parameters[:1]
    if len(parameters) > 1 and parameters[1].default is inspect.Parameter.empty:
        positional = parameters[:2]
        takes.add("iterations")

    # Every parameter that capsctl does not fill is an option. A class's are its constructor's.
    if is_class:
        filled = ["shape", "weight_shape"]
    else:
        filled = [*(parameter.name for parameter in positional), *takes]
    return Entry(code, options_of(code, filled), sorted(takes), origin(code))


def build_router(name: str, children: int, weight: Tensor, options: Mapping[str, Any]) -> Router:
    """Build the router of this name, for a layer of so many children and these transforms."""
    if name not in ROUTERS:
        load_plugins()
    check_choice("routing", name, ROUTERS)
    entry = ROUTERS[name]
    code = entry.code()
    options = dict(entry.options.model_validate(options))
    router: Router
    if inspect.isfunction(code):
        router = FunctionRouter(partial(code, **options))
    else:
        _, parents, _, parent_dim = weight.shape
        offered = {"shape": Shape(children, parents, parent_dim), "weight_shape": weight.shape}
        wanted = inspect.signature(code).parameters
        shapes = {key: value for key, value in offered.items() if key in wanted}
        with plugin_code(f"the router '{name}'"):
            router = code(**shapes, **options)
    router.name = name
    router.takes = entry.takes
    return router
