"""What the two entry points have in common."""

import argparse
from pathlib import Path

from .rig import BENCHES


def parser(description: str | None, epilog: str) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(
        description=description, epilog=epilog, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    options.add_argument(
        "--binary",
        type=Path,
        default=BENCHES.parent / "target" / "release" / "tidegate",
        help="default: the release build",
    )
    return options


def row(*cells: object) -> None:
    """Prints a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*titles: str) -> None:
    row(*titles)
    row(*("---" for _ in titles))
