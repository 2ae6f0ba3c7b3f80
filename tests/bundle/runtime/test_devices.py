"""Choosing a device. tests/cuda has the cases that need CUDA's provider."""

import platform

from highwaynet.bundle.runtime.devices import choose_device


def test_a_mac_is_not_told_to_install_a_driver(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    assert choose_device("auto").reason == "CUDA does not run on macOS"
