"""Progress bars that show in terminals and notebooks, and stay out of logs."""

import sys
from multiprocessing import parent_process

from tqdm import tqdm

Verbose = bool | int | str


def is_watched() -> bool:
    """Whether a person is likely to be looking at this process's output."""
    terminal = sys.stderr is not None and sys.stderr.isatty()
    notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return (terminal or notebook) and parent_process() is None


def progress(total: float, description: str, verbose: Verbose = "auto") -> tqdm:
    """A bar to use as a context manager. With "auto", short work shows nothing."""
    automatic = verbose == "auto"
    return tqdm(
        total=total,
        desc=description,
        disable=not (is_watched() if automatic else verbose),
        delay=2 if automatic else 0,
        leave=not automatic,
    )
