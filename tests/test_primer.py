"""The primer's code computes what capsctl does, and its toy scene behaves as the text says."""

import re
import runpy
from pathlib import Path

import torch

from capsctl import nn, ops
from capsctl.ops import routing_reference

ROOT = Path(__file__).parents[1]


def test_the_primers_code_agrees_with_the_library():
    primer = {}
    for block in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/start/primer.md").read_text(), re.S
    ):
        exec(block, primer)
    children, weight = ops.squash(torch.randn(12, 4)), torch.randn(12, 3, 4, 5)
    parents = primer["route"](primer["votes_of"](children, weight))
    torch.testing.assert_close(parents, ops.dynamic_routing(children[None], weight)[0])

    lengths, present = ops.length(parents), torch.tensor([0.0, 1.0, 0.0])
    expected = nn.margin_loss(lengths[None], present[None])
    torch.testing.assert_close(primer["margin_loss"](lengths, present), expected)


def test_routing_gives_each_part_of_the_toy_scene_to_its_own_object():
    pictures = runpy.run_path(str(ROOT / "scripts/primer_pictures.py"))
    layer = pictures["toy_layer"]()
    at_first, _ = routing_reference.dynamic_routing(*layer, 1)
    at_last, couplings = routing_reference.dynamic_routing(*layer, pictures["ITERATIONS"])
    assert couplings[-1][0].argmax(1).tolist() == [0, 0, 1, 1]
    assert couplings[-1].amax(2).min() > 0.8
    assert (ops.length(at_last) > ops.length(at_first)).all()
