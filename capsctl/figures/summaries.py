"""The text of `capsctl summary`."""

from typing import Any

from capsctl.figures.console import say, table


def show_model(summary: dict[str, Any], answers_are: str) -> None:
    """Print a model's layers and sizes. `answers_are` is the word for its classes or targets."""
    shape = "x".join(map(str, summary["input"]))
    say(
        f"{summary['model']} on {summary['data']}: "
        f"{shape} images, {len(summary['classes'])} {answers_are}\n"
    )
    table(
        ["layer", "kind", "output", "parameters"],
        (
            [row["name"], row["kind"], "x".join(map(str, row["output"])), f"{row['parameters']:,}"]
            for row in summary["layers"]
        ),
        left=3,
    )
    counts = summary["parameters"]
    say(
        f"\nParameters: {counts['total']:,} "
        f"(routing {counts['routing']:,}, decoder {counts['decoder']:,})"
    )
    if summary["primary_capsules"]:
        say(
            f"Capsules: {summary['primary_capsules']:,} primary, "
            f"{summary['routed_capsules']:,} routed"
        )
    say(
        f"Memory to train: about {summary['memory_bytes'] / 1e9:,.1f} GB "
        f"at batch size {summary['batch_size']}, on {summary['device']}"
    )
    say(f"FLOPs: {summary['flops'] / 1e6:,.1f} million for an image (a multiply-add counts two)")
    if "latency_seconds" in summary:
        say(
            f"Latency: {1000 * summary['latency_seconds']:.2f} ms for one image. Throughput: "
            f"{summary['images_per_second']:,.0f} images a second, on {summary['hardware']['name']}"
        )
