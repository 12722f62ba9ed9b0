"""The routers, models and named data sets that a config can name.

Built-in ones name their code as text, "module:attribute", so that a config never waits for torch.
"""

import inspect
import logging
import pkgutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from pydantic import Field, create_model

from capsctl.config.routers import AdaptiveOptions, FanInOptions, MaxMinOptions
from capsctl.config.section import Section
from capsctl.errors import UserError, suggest

log = logging.getLogger(__name__)

# The built-in names that are as old as plug-ins are, so that no plug-in can have taken them. This
# list never grows: a plug-in may already use any later name, and must keep working.
_RESERVED = {
    "router": "dynamic attention uniform max-min adaptive self inverted fan-in",
    "model": """capsnet mcnet cnn em efficient fast ms-capsnet mlcn pathcapsnet hitnet deepcaps vb
        scae constellation""",
    "data set": """mnist mnist-sample mnist-40 fashion-mnist kmnist emnist emnist-balanced
        emnist-letters affnist affnist-generated multimnist multimnist-sample multimnist-novel
        mnist-scrambled cifar10 cifar100 svhn smallnorb constellations""",
}


@dataclass(frozen=True)
class Entry:
    """What the registry knows of one router, model or data set."""

    target: Any  # the function or class, or its name as "module:attribute"
    options: type[Section] = Section  # the keys that it adds to a config
    takes: Collection[str] = ()  # which of the shared keys it uses
    plugin: str | None = None  # the module or file that it came from

    def code(self) -> Any:
        """Return the function or class, and import it first if it is known only by name."""
        return pkgutil.resolve_name(self.target) if isinstance(self.target, str) else self.target


class Registry(dict[str, Entry]):
    """The routers, the models or the data sets, each under the name that a config uses."""

    def __init__(self, kind: str, otherwise: str = "") -> None:
        self.kind = kind  # what messages call an entry
        self.otherwise = otherwise  # more advice for someone who names an entry that is not there

    def add(self, name: str, entry: Entry) -> None:
        """Register an entry. A plug-in hides a built-in one of its name, unless that is reserved.

        A plug-in may register again, as a notebook's cell does when it is run twice.
        """
        old = self.get(name)
        if old and old.plugin is None:
            if entry.plugin is None or name in _RESERVED[self.kind].split():
                raise UserError(f"'{name}' is a built-in {self.kind}. Give yours another name.")
            log.warning(
                f"The {self.kind} '{name}' of {entry.plugin} hides capsctl's own of that name. "
                "To use both, give yours another name."
            )
        elif old and old.plugin != entry.plugin:
            log.warning(f"The {self.kind} '{name}' of {entry.plugin} replaces {old.plugin}'s.")
        self[name] = entry

    def is_built_in(self, name: object) -> bool:
        """Say whether this name means one of capsctl's own entries, and not a plug-in's."""
        entry = self.get(str(name))
        return entry is not None and entry.plugin is None

    def unknown(self, name: str) -> str:
        """Return the message for a name that is not registered, with advice."""
        return (
            f"no {self.kind} '{name}'. {suggest(name, self)} "
            f"{self.otherwise}A plug-in's {self.kind} needs --plugin."
        )


ROUTERS = Registry("router")
MODELS = Registry("model")
DATASETS = Registry("data set", "For your own images, set data.path. ")
# Each registry, by the config key that chooses among its entries.
REGISTRIES = {"model.routing": ROUTERS, "model.name": MODELS, "data.name": DATASETS}

_ROUTERS = "capsctl.nn.routers"
_SOURCES = "capsctl.data.sources"

# What a layer can give its router besides the votes.
ROUTER_INPUTS = ("iterations", "priors", "bias", "none_of_the_above")
ROUTERS.add("dynamic", Entry(f"{_ROUTERS}.dynamic:DynamicRouter", takes=ROUTER_INPUTS))
ROUTERS.add("attention", Entry(f"{_ROUTERS}.attention:AttentionRouter", takes=("priors",)))
ROUTERS.add("uniform", Entry(f"{_ROUTERS}.dynamic:DynamicRouter", takes=("bias",)))
ROUTERS.add("max-min", Entry(f"{_ROUTERS}.max_min:MaxMinRouter", MaxMinOptions, ("iterations",)))
ROUTERS.add("adaptive", Entry(f"{_ROUTERS}.adaptive:AdaptiveRouter", AdaptiveOptions))
ROUTERS.add("self", Entry(f"{_ROUTERS}.self_routing:SelfRouter"))
ROUTERS.add("inverted", Entry(f"{_ROUTERS}.inverted:InvertedRouter", takes=("iterations",)))
ROUTERS.add("fan-in", Entry(f"{_ROUTERS}.fan_in:FanInRouter", FanInOptions, ("iterations",)))
ROUTERS.add("winner", Entry(f"{_ROUTERS}.winner:WinnerRouter", takes=("iterations",)))

DATASETS.add("mnist", Entry(f"{_SOURCES}.mnist:MNIST"))
DATASETS.add("mnist-sample", Entry(f"{_SOURCES}.mnist:MNIST_SAMPLE"))
DATASETS.add("mnist-40", Entry(f"{_SOURCES}.mnist:MNIST_40"))
DATASETS.add("fashion-mnist", Entry(f"{_SOURCES}.mnist:FASHION_MNIST"))
DATASETS.add("kmnist", Entry(f"{_SOURCES}.mnist:KMNIST"))
DATASETS.add("emnist", Entry(f"{_SOURCES}.emnist:BALANCED"))
DATASETS.add("emnist-balanced", Entry(f"{_SOURCES}.emnist:BALANCED"))
DATASETS.add("emnist-letters", Entry(f"{_SOURCES}.emnist:LETTERS"))
DATASETS.add("affnist", Entry(f"{_SOURCES}.affnist:ORIGINAL"))
DATASETS.add("affnist-generated", Entry(f"{_SOURCES}.affnist:GENERATED"))
DATASETS.add("multimnist", Entry(f"{_SOURCES}.multimnist:MULTIMNIST"))
DATASETS.add("multimnist-sample", Entry(f"{_SOURCES}.multimnist:MULTIMNIST_SAMPLE"))
DATASETS.add("multimnist-novel", Entry(f"{_SOURCES}.multimnist:MULTIMNIST_NOVEL"))
DATASETS.add("mnist-scrambled", Entry(f"{_SOURCES}.scrambled:MNIST_SCRAMBLED"))
DATASETS.add("cifar10", Entry(f"{_SOURCES}.cifar:CIFAR10"))
DATASETS.add("cifar100", Entry(f"{_SOURCES}.cifar:CIFAR100"))
DATASETS.add("svhn", Entry(f"{_SOURCES}.svhn:SVHN"))
DATASETS.add("smallnorb", Entry(f"{_SOURCES}.smallnorb:SMALLNORB"))
DATASETS.add("digit-scenes", Entry(f"{_SOURCES}.digit_scenes:digit_scenes"))
DATASETS.add("digit-clouds", Entry(f"{_SOURCES}.digit_clouds:digit_clouds"))
DATASETS.add("constellations", Entry(f"{_SOURCES}.constellations:CONSTELLATIONS"))


def options_of(
    code: Callable[..., Any], given: Collection[str], base: type[Section] = Section
) -> type[Section]:
    """Build a section with a key for each parameter of `code`, but for those `given` by capsctl.

    A key's type is the parameter's annotation, or else the type of its default.
    """
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(code, eval_str=True).parameters.items():
        if name in given or parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        default, kind = parameter.default, parameter.annotation
        if default is parameter.empty:
            raise UserError(f"The option '{name}' of {code.__name__} needs a default value.")
        if kind is parameter.empty:
            kind = Any if default is None else type(default)
        fields[name] = (kind, Field(default))
    return create_model(f"{code.__name__}Options", __base__=base, **fields)


def checked_options(registry: Registry, name: object, options: dict[str, Any]) -> dict[str, Any]:
    """Check the options of the entry with this name, and return them with the defaults filled in.

    A run stores all of them, so a later change to a default does not change the run.
    """
    entry = registry.get(str(name), Entry(None))
    return entry.options.model_validate(options).model_dump(mode="json")
