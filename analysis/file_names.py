"""Names the data and its rows without the folder that it is in, since a report gets passed on."""

import os
from dataclasses import replace
from pathlib import Path

from ..core.batch import DataWarning
from ..core.errors import FileWarning, RowWarning, valid_unicode
from ..core.locations import Place


class FileNames:
    """An image keeps the folders within the data, which tell it from others of its name."""

    def __init__(self, data: str) -> None:
        """`data` is the examples' name. Each of their places starts with it."""
        folder, separator, _ = data.rpartition(os.sep)
        self._folder = folder + separator
        self.data = valid_unicode(Path(data).absolute().name)

    def place(self, place: Place | str) -> str:
        return valid_unicode(str(place).removeprefix(self._folder))

    def message(self, warning: DataWarning) -> str:
        if isinstance(warning, FileWarning):
            warning = replace(warning, place=self.place(warning.place))
        elif isinstance(warning, RowWarning):
            warning = replace(warning, place=warning.place.named(self.place(warning.place)))
        return str(warning)
