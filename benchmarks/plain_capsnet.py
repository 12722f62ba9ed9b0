"""Time a step of the paper's MNIST CapsNet in plain PyTorch on CUDA, and print the figures as JSON.

This is the rival of our GPU path, so it gets all that PyTorch offers: bfloat16, channels-last,
fused Adam and a CUDA graph. It is spared our step's gathering, augmenting and measuring.

python benchmarks/plain_capsnet.py [--compile] [--patches]
"""

import argparse
import json

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsctl.training.graph import capture_cuda_graph

from timing import median_seconds

IMAGES, CHILDREN, CLASSES = 128, 1152, 10


def squash(s: Tensor) -> Tensor:
    squared = s.square().sum(-1, keepdim=True)
    return s * (squared / (1 + squared) / (squared + 1e-12).sqrt())


class PlainCapsNet(nn.Module):
    """Gives a batch's loss. With `patches`, the first convolution is one matrix product."""

    def __init__(self, patches: bool) -> None:
        super().__init__()
        self.patches = patches
        self.conv1, self.primary = nn.Conv2d(1, 256, 9), nn.Conv2d(256, 256, 9, stride=2)
        self.transforms = nn.Parameter(0.01 * torch.randn(CHILDREN, 8, CLASSES * 16))
        hidden = [nn.Linear(CLASSES * 16, 512), nn.ReLU(), nn.Linear(512, 1024), nn.ReLU()]
        self.decoder = nn.Sequential(*hidden, nn.Linear(1024, 784), nn.Sigmoid())

    def features(self, images: Tensor) -> Tensor:
        if not self.patches:
            return self.conv1(images).relu().contiguous(memory_format=torch.channels_last)
        patches = images[:, 0].unfold(1, 9, 1).unfold(2, 9, 1).flatten(3)  # [B,20,20,81]
        padding = (0, 15)  # to a width that the tensor cores take
        filters = F.pad(self.conv1.weight.flatten(1), padding)
        return F.linear(F.pad(patches, padding), filters, self.conv1.bias).relu().movedim(3, 1)

    def forward(self, images: Tensor, one_hot: Tensor) -> Tensor:
        grid = self.primary(self.features(images)).movedim(1, 3)
        u = squash(grid.reshape(IMAGES, CHILDREN, 8).float())
        votes = (u.transpose(0, 1) @ self.transforms).view(CHILDREN, IMAGES, CLASSES, 16)
        v = earlier = squash(votes.float().sum(0) / CLASSES)
        for _ in range(2):
            couplings = (votes * earlier).sum(3, keepdim=True).softmax(2)
            v = squash((couplings * votes).sum(0))
            earlier = earlier + v
        lengths = (v.square().sum(2) + 1e-12).sqrt()
        present = one_hot * F.relu(0.9 - lengths).square()
        absent = (1 - one_hot) * F.relu(lengths - 0.1).square()
        drawn = self.decoder((v * one_hot[:, :, None]).flatten(1))
        errors = (drawn - images.flatten(1)).square()
        return ((present + 0.5 * absent).sum() + 0.0005 * errors.sum()) / IMAGES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--patches", action="store_true")
    args = parser.parse_args()

    torch.backends.cudnn.benchmark = True
    device = torch.device("cuda")
    model = PlainCapsNet(args.patches).to(device, memory_format=torch.channels_last)
    loss_of = torch.compile(model) if args.compile else model
    optimizer = torch.optim.Adam(model.parameters(), fused=True, capturable=True)
    images = torch.rand(IMAGES, 1, 28, 28, device=device)
    one_hot = F.one_hot(torch.randint(CLASSES, (IMAGES,), device=device), CLASSES).float()

    def step() -> Tensor:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            loss = loss_of(images, one_hot)
        loss.backward()
        optimizer.step()
        return loss.detach()

    print(json.dumps({"step": median_seconds(capture_cuda_graph(step), 200, device)}))


if __name__ == "__main__":
    main()
