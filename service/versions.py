"""Choosing which versions of a model are served, which is its default, and which to load next.

It is quick, since it loads nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from ..bundle.format.versions import default_candidates
from ..core.errors import OutOfMemory
from .attempts import Attempt, Refusal
from .folder import ModelFolder
from .loader import ModelVersion

NOTHING_ON_DISK = (
    "the model's folder is missing or has no version that loads; serving what was already loaded"
)
ONLY_STAGED = "every version that loads is staged, and none is pinned"


@dataclass(frozen=True)
class Model:
    """One model's state, which is replaced and never changed. Its versions are newest first."""

    folder: ModelFolder
    loaded: dict[str, ModelVersion] = field(default_factory=dict)
    attempts: dict[str, Attempt] = field(default_factory=dict)
    default: ModelVersion | None = None
    """What a request that names no version gets."""
    next_default: str | None = None
    """A version that is to be loaded, and will then be the default."""
    next_other: str | None = None
    """A version that is to be loaded, as one of the newest."""

    @property
    def next_load(self) -> str | None:
        return self.next_default or self.next_other

    @property
    def refused(self) -> dict[str, Refusal]:
        return {version: each.refusal for version, each in self.attempts.items() if each.refusal}

    @property
    def loaded_on_disk(self) -> list[str]:
        return [version for version in self.loaded if version in self.folder.versions]

    @property
    def pin_failure(self) -> str | None:
        """Why the model's pin cannot be followed, if that is so."""
        pinned = self.folder.pinned
        if pinned is None:
            return self.folder.pin_damage
        if pinned not in self.folder.versions:
            return f"the pinned version, {pinned}, is missing"
        if pinned in self.refused and pinned not in self.loaded:
            return f"the pinned version, {pinned}, was refused"
        return None

    @property
    def default_failure(self) -> str | None:
        """Why the folder gives no default, even if it has versions that load."""
        if self.pin_failure:
            return self.pin_failure
        if self.next_default or not self.loaded_on_disk:
            return None
        if all(map(self._is_staged, self.loaded_on_disk)) and self.folder.pinned is None:
            return ONLY_STAGED
        return None

    @property
    def warnings(self) -> list[str]:
        warnings = list(self.folder.warnings)
        if self.loaded and not self.loaded_on_disk and not self.next_load:
            warnings.append(NOTHING_ON_DISK)
        cause = self.default_failure
        if cause and self.default:
            warnings.append(f"version {self.default.version} is the default, since {cause}")
        elif cause:
            warnings.append(f"no version is the default, since {cause}")
        return warnings

    def with_attempt(self, version: str, attempt: Attempt, loaded: ModelVersion | None) -> "Model":
        """A loaded version serves on if its files are changed into something that fails."""
        model = replace(self, attempts=self.attempts | {version: attempt})
        if loaded:
            return replace(model, loaded=self.loaded | {version: loaded})
        return model

    def settled(self, keep_versions: int) -> "Model":
        """Returns the model with the default that its folder calls for, of what is loaded.

        It keeps that and the newest `keep_versions`. So a version is dropped only after the one
        that replaces it has loaded.
        """
        for_default = self._until_loaded(self._candidates(), 1)
        newest = self._until_loaded(self.folder.versions, keep_versions)
        refused = self.refused
        if any(isinstance(refused.get(version), OutOfMemory) for version in for_default):
            newest = []  # They make room, until the version that should be the default has loaded.
        wanted = {*for_default, *newest}

        # With no candidate loaded, any choice but the last one could promote a version.
        default = self.default
        if for_default and for_default[-1] in self.loaded:
            default = self.loaded[for_default[-1]]

        kept = wanted & self.loaded.keys()
        if not self.loaded_on_disk:
            kept = set(self.loaded)
        if default:
            kept.add(default.version)
        tried = (wanted | kept) & self.attempts.keys()
        return Model(
            self.folder,
            loaded={version: self.loaded[version] for version in _newest_first(kept)},
            attempts={version: self.attempts[version] for version in _newest_first(tried)},
            default=default,
            next_default=self._first_to_load(for_default),
            next_other=self._first_to_load(newest),
        )

    def _candidates(self) -> Iterable[str]:
        if self.folder.pin_damage:
            return []
        return default_candidates(self.folder.versions, self.folder.pinned, self._is_staged)

    def _is_staged(self, version: str) -> bool:
        if self.folder.is_version:
            return False
        if version in self.loaded:
            return bool(self.loaded[version].manifest.staged)
        return self.folder.versions[version].is_staged

    def _until_loaded(self, versions: Iterable[str], count: int) -> list[str]:
        """Returns as many of the versions, in order, as it takes to have `count` loaded ones."""
        found = []
        for version in versions:
            found.append(version)
            if version in self.loaded:
                count -= 1
            if count == 0:
                break
        return found

    def _first_to_load(self, versions: list[str]) -> str | None:
        folder = self.folder
        for version in versions:
            attempt = self.attempts.get(version)
            if not (attempt and attempt.stands(folder.versions[version], folder.scanned_at)):
                return version
        return None


def _newest_first(versions: Iterable[str]) -> list[str]:
    return sorted(versions, key=int, reverse=True)
