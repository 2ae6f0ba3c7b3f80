"""Staged versions, made without an export."""

from dataclasses import replace

from highwaynet.bundle.format.store import read_bundle, write_bundle

REASON = "its labels changed"


def add_staged(source, model):
    """Adds a staged copy of a bundle to a model's folder, as its next version."""
    bundle = read_bundle(source)
    manifest = bundle.manifest.model_copy(update={"staged": (REASON,)})
    return write_bundle(model, replace(bundle, manifest=manifest))
