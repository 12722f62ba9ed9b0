"""A user's program, written against format 1's release: `script.py CHECKPOINT` prints JSON."""

import json
import sys

import torch

import capsctl
from capsctl import nn, ops

torch.manual_seed(0)
answers = {}
model = capsctl.load(sys.argv[1], device="cpu")
images = torch.rand(2, 1, 28, 28)
answers["labels"] = [[p.index, p.score] for p in model.predict(images, invert=True)]
answers["capsules"] = model.capsules(images)[:, 0].tolist()
answers["drawn"] = model.network.reconstruct(model.prepare(images))[1].mean((1, 2, 3, 4)).tolist()

for routing in ("dynamic", "attention", "uniform"):
    routed = nn.RoutedCapsules(
        18, 4, 3, 5, 2, routing=routing, learned_priors=True, shared_types=2, weight_std=0.5
    )
    network = torch.nn.Sequential(nn.PrimaryCapsules(8, 2, 4, 5, 2), routed)
    for kernels in ("tuned", "reference"):
        nn.set_kernels(network, kernels)
        network.zero_grad()
        loss = nn.margin_loss(ops.length(network(torch.randn(2, 8, 9, 9))), torch.tensor([0, 2]))
        loss.backward()
        answers[f"{routing} {kernels}"] = [loss.item(), routed.weight.grad.norm().item()]
    u = torch.randn(1, 18, 4)
    answers[f"{routing} trace"] = routed.trace(u).support[0, 0].tolist()
    answers[f"{routing} uniform"] = routed.uniform(u)[0, 0].tolist()
    assert routed.routing == routing and list(routed.state_dict()) == ["weight", "priors"]

routed = nn.RoutedCapsules(6, 4, 3, 5, bias=True, none_of_the_above=True, weight_std=1)
u = torch.randn(1, 6, 4)
routed.iterations = 5
answers["five"] = routed(u)[0, 0].tolist()
routed.routing = "attention"
answers["switched"] = routed(u)[0, 0].tolist()
answers["ops"] = ops.dynamic_routing(u, routed.weight, 2, kernels="tuned")[0, 0].tolist()
grid = nn.ConvCapsules(2, 4, 3, 4, iterations=2)(ops.squash(torch.randn(1, 4, 4, 2, 4)))
answers["pooled"] = nn.pool_capsules(grid, "longest").flatten().tolist()
matrices = nn.PrimaryMatrixCapsules(3, 2)(torch.randn(1, 3, 3, 3))
answers["em"] = nn.ClassMatrixCapsules((3, 3), 2, 4)(matrices).activations[0].tolist()
print(json.dumps(answers))
