"""The text of `capsctl doctor`."""

from typing import Any

from capsctl.figures.console import say


def _versions(packages: dict[str, str | None]) -> str:
    return ", ".join(f"{name} {found or 'not installed'}" for name, found in packages.items())


def _parity(row: dict[str, Any]) -> str:
    """Say in a line whether a kernel agrees with its reference."""
    if "error" in row:
        return f"{row['kernel']}: did not run: {row['error']}"
    return f"{row['kernel']}: {'agrees' if row['agrees'] else 'DIFFERS'} ({row['difference']:.0e})"


def show_doctor(report: dict[str, Any]) -> None:
    """Print the report, with each section's title beside its first line."""
    device, cache = report["device"], report["cache"]
    sections = {
        "Platform": [report["platform"]],
        "Versions": [_versions(report["versions"])],
        "Device": [
            f"{device['device']} ({device['name']}), {device['memory_bytes'] / 1e9:.0f} GB, "
            f"{device['precision']}; cores: {device['cores']}, threads: {device['threads']}"
        ],
        "GPUs": [f"{name}: {state}" for name, state in report["gpus"].items()],
        "Kernels": [
            f"{name}: {', '.join(used) or 'plain'}" for name, used in report["kernels"].items()
        ],
        "Parity": list(map(_parity, report["parity"])),
        "Extras": [f"{name}: {_versions(packages)}" for name, packages in report["extras"].items()],
        "Plug-ins": report["plugins"] or ["none"],
        "Cache": [
            f"{cache['path']}: {cache['bytes'] / 1e9:.1f} GB used, "
            f"{cache['free_bytes'] / 1e9:.0f} GB free{'' if cache['writable'] else ', read-only'}"
        ],
    }
    for title, lines in sections.items():
        for number, line in enumerate(lines):
            say(f"{'' if number else title:<10}{line}")
