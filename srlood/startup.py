"""A quicker start and end for our own programs. The library leaves its caller's process alone."""

import atexit
import gc


def collect_garbage_less_often() -> None:
    """Imports make up to a million objects that all stay, and each full collection walks them.

    With torch and transformers, that is nearly half the time of a short run.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    atexit.register(gc.freeze)  # spares the collections at exit
