"""Log lines: on standard error as text or as JSON, or to the launcher that started this process."""

import json
import logging
import os
from datetime import UTC, datetime

from playfield.errors import printable
from playfield.supervisor import SPEAKER_VARIABLE, launcher_line, tell_launcher


class _Text(logging.Formatter):
    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def formatMessage(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        return f"{self._prefix}{level}{printable(record.message)}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        return json.dumps(line | ({"traceback": self.formatException(record.exc_info)} if record.exc_info else {}))


class _ToLauncher(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "last_words"):
            tell_launcher(error=record.getMessage())
        elif record.levelno > logging.INFO:
            tell_launcher(problem=self.format(record))
        elif hasattr(record, "for_user") or SPEAKER_VARIABLE in os.environ:
            tell_launcher(note=self.format(record))


def start_logging(log_format: str) -> None:
    handler = _ToLauncher() if launcher_line() else logging.StreamHandler()
    if launcher_line():
        handler.setFormatter(_Text(""))
    else:
        handler.setFormatter(_Json() if log_format == "json" else _Text("playfield: "))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)


def log_last_words(error: object) -> None:
    """Why this command ends. A launcher passes it on as its own."""
    logging.getLogger("playfield_cli.main").error("%s", error, extra={"last_words": True})
