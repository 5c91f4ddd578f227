"""What an import does to loggers.

A program may configure logging before it comes to a preloaded import, which would have had the last word.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from logging import Handler, Logger


def _states() -> dict[Logger, tuple[int, bool, list[Handler]]]:
    logging = sys.modules.get("logging")
    loggers = list(logging.root.manager.loggerDict.values()) if logging else []
    return {
        each: (each.level, each.propagate, each.handlers[:]) for each in loggers if hasattr(each, "level")
    }


class Loggers:
    """Make it before the import."""

    def __init__(self) -> None:
        self._before = _states()

    def changes(self) -> Callable[[], None]:
        """Call it after the import. The result makes the same changes again."""
        before = self._before
        after = {logger: state for logger, state in _states().items() if state != before.get(logger)}

        def repeat() -> None:
            for logger, (level, propagate, handlers) in after.items():
                old_level, old_propagate, old_handlers = before.get(logger, (0, True, []))
                # dictConfig disables the loggers that exist already.
                if logger not in before:
                    logger.disabled = False
                if level != old_level:
                    logger.setLevel(level)
                if propagate != old_propagate:
                    logger.propagate = propagate
                for handler in handlers:
                    if handler not in old_handlers:
                        logger.addHandler(handler)

        return repeat
