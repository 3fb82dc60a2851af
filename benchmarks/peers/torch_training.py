"""Train small networks in PyTorch: one at a time, or batched by hand."""

import itertools
import json
import sys
from collections.abc import Callable, Iterable

import torch

from benchmarks.harness import once, peak_mebibytes, seconds


def main(style: str, fused: bool, networks: int, steps: int, batch: int, widths: list[int]) -> None:
    x = torch.randn(800, widths[0])
    y = x.sum(-1)

    def train(parameters: Iterable[torch.Tensor], forward: Callable[..., torch.Tensor], shape: tuple[int, ...]) -> None:
        optimizer = torch.optim.Adam(parameters, 1e-3, fused=fused or None)
        for _ in range(steps):
            rows = torch.randint(len(x), shape)
            mean, log_variance = forward(x[rows]).unbind(-1)
            optimizer.zero_grad()
            ((y[rows] - mean) ** 2 * torch.exp(-log_variance) + log_variance).mean(-1).sum().backward()
            optimizer.step()

    def loop() -> None:
        for _ in range(networks):
            layers = [part for pair in itertools.pairwise(widths) for part in (torch.nn.Linear(*pair), torch.nn.ReLU())]
            network = torch.nn.Sequential(*layers[:-1])
            train(network.parameters(), network, (batch,))

    def batched() -> None:
        weights = [(torch.randn(networks, a, b) / a**0.5).requires_grad_() for a, b in itertools.pairwise(widths)]
        biases = [torch.zeros(networks, 1, width, requires_grad=True) for width in widths[1:]]

        def forward(values: torch.Tensor) -> torch.Tensor:
            for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
                values = torch.baddbmm(bias, values.relu() if layer else values, weight)
            return values

        train(weights + biases, forward, (networks, batch))

    run = {"loop": loop, "batched": batched}[style]
    first = once(run)
    print(json.dumps({"first": first, "seconds": seconds(run, 2), "memory": peak_mebibytes()}))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
