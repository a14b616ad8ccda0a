"""Whether an engine is new enough. This runs even where Kiln is not chosen, so it never raises."""

import re
from logging import Logger


def is_served(engine: str, version: str, oldest: tuple[int, int], logger: Logger) -> bool:
    """A build from a checkout may have no number, and is taken to be new."""
    release = tuple(int(part) for part in re.findall(r"\d+", version)[:2])
    if (0, 1) < release < oldest:
        message = "Kiln is not offered as a back end: it needs %s %d.%d or later, and this is %s"
        logger.warning(message, engine, *oldest, version)
        return False
    return True
