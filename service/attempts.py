"""Trying to load a version, and when to try it again."""

import logging
import math
import time
from dataclasses import dataclass

from ..core.errors import CheckError, InputError, OutOfMemory
from .folder import Fingerprint, VersionFolder
from .loader import Loader, ModelVersion
from .logs import log, log_event

FIRST_RETRY_SECONDS = 1.0
MAX_RETRY_SECONDS = 60.0

Refusal = InputError | CheckError


@dataclass
class Attempt:
    """The last try at loading a version. It stands until the files change, or a retry is due."""

    fingerprint: Fingerprint
    refusal: Refusal | None = None
    retry_at: float = math.inf
    retry_seconds: float = 0

    def stands(self, folder: VersionFolder, now: float) -> bool:
        return folder.fingerprint == self.fingerprint and now < self.retry_at

    def retry_after(self, seconds: float) -> None:
        """Sets the next try, if the version was refused for memory. No other refusal has one."""
        if isinstance(self.refusal, OutOfMemory):
            self.retry_seconds = min(seconds, MAX_RETRY_SECONDS)
            self.retry_at = time.monotonic() + self.retry_seconds

    def retry_soon(self) -> None:
        """Starts the back-off again. Memory is freed only when a version's last request ends."""
        self.retry_after(FIRST_RETRY_SECONDS)


def try_loading(
    loader: Loader, folder: VersionFolder, last: Attempt | None
) -> tuple[Attempt, ModelVersion | None]:
    """Returns how it went, and the version if it loaded. A refusal is logged unless it repeats."""
    attempt = Attempt(folder.fingerprint)
    outcome = _load(loader, folder)
    if isinstance(outcome, ModelVersion):
        return attempt, outcome
    attempt.refusal = outcome
    if last and last.fingerprint == attempt.fingerprint and isinstance(outcome, OutOfMemory):
        attempt.retry_after(2 * last.retry_seconds)
    else:
        attempt.retry_soon()
        reason = str(outcome)
        log_event(
            logging.ERROR, "refused", model=folder.model, version=folder.version, reason=reason
        )
    return attempt, None


def _load(loader: Loader, folder: VersionFolder) -> ModelVersion | Refusal:
    """Returns a refusal as a new error, since a raised one's frames would hold the files."""
    try:
        return loader.load(folder)
    except (InputError, CheckError) as error:
        return type(error)(str(error))
    except MemoryError:
        return OutOfMemory(f"there is too little memory to load {folder.path}")
    except Exception as error:  # One version must not stop the others from loading.
        log.exception(f"loading {folder.path} failed")
        return CheckError(f"loading {folder.path} failed with {type(error).__name__}")
