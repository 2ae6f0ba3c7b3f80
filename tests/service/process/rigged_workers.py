"""The engine of rigged.py in every worker, and starts that fail or hang while a file is there."""

import ctypes
import os
import runpy
from pathlib import Path

from highwaynet.cli import main
from highwaynet.core.errors import CheckError
from highwaynet.service.process import restart
from highwaynet.service.state import Service

start = Service.__init__


def rigged_start(*arguments, **options):
    if Path("starts-fail").exists():
        raise CheckError("the device is gone")
    if Path("starts-hang").exists():
        with Path("hung").open("a") as file:
            file.write(".")
        while True:
            ctypes.PyDLL(None).sleep(600)  # In native code, and holding the GIL.
    # As a native library may leave it.
    os.set_inheritable(os.open("device", os.O_CREAT), True)
    start(*arguments, **options)


runpy.run_path(str(Path(__file__).parents[1] / "rigged.py"))
Service.__init__ = rigged_start
if Path("impatient").exists():
    restart.START_SECONDS = 0.5

if __name__ == "__main__":
    main()
