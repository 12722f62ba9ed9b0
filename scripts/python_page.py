"""Write the public names in docs/reference/python.md from their signatures and docstrings."""

import inspect
import re
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any

import capsctl

PAGE = Path(__file__).parents[1] / "docs/reference/python.md"
MARK = "<!-- From here on, scripts/python_page.py writes this page. -->\n"

# The methods that callers use, or that a plug-in may replace.
METHODS = {
    "Classifier": "predict scores probabilities values capsules presences unfamiliarity prepare "
    "reconstruct",
    "nn.Router": "forward route explain start_transforms class_head uniform support_of",
    "models.Encoder": "loss pooling_winners on_grid load_pretrained lr_scales",
    "models.VectorEncoder": "add_routing route",
}


def public_objects(module: Any) -> Iterator[tuple[str, Any]]:
    """Yield a module's public functions and classes, each class followed by its `METHODS`."""
    for name in module.__all__:
        found = getattr(module, name)
        if inspect.isfunction(found) or inspect.isclass(found):
            yield name, found
            owner = f"{module.__name__}.{name}".removeprefix("capsctl.")
            for method in METHODS.get(owner, "").split():
                yield f"{name}.{method}", attrgetter(method)(found)


def arguments_of(found: Any) -> str:
    """Write a signature without its annotations, or nothing for a class that has none."""
    if inspect.isclass(found) and "__init__" not in vars(found) and not issubclass(found, tuple):
        return ""
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(found).parameters.values()
        if parameter.name != "self"
    ]
    return re.sub(r"<function (\w+) at 0x\w+>", r"\1", str(inspect.Signature(bare)))


def as_markdown(docstring: str) -> str:
    """Turn a docstring's `Args:` into a list, and keep its stars from reading as emphasis."""
    text = re.sub(r"^Args:\n", "", docstring, flags=re.M)
    text = re.sub(r"^    (\*{0,2}\w+(?:, \w+)*): ", r"- `\1`: ", text, flags=re.M)
    text = re.sub(r"^ {8}", "  ", text, flags=re.M)
    return re.sub(r"`[^`]*`|\*", lambda match: r"\*" if match[0] == "*" else match[0], text)


def page() -> str:
    """Return the page's text: its own introduction, then each public name."""
    text = PAGE.read_text().partition(MARK)[0] + MARK
    for module in (capsctl, capsctl.nn, capsctl.ops, capsctl.models):
        text += f"\n## `{module.__name__}`\n\n{inspect.getdoc(module)}\n"
        for name, found in public_objects(module):
            text += f"\n### `{name}`\n\n"
            if arguments := arguments_of(found):
                text += f"`{name.rpartition('.')[2]}{arguments}`\n\n"
            text += f"{as_markdown(inspect.getdoc(found))}\n"
    return text


if __name__ == "__main__":
    PAGE.write_text(page())
