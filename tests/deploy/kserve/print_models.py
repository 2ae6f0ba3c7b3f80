"""Prints the fields of KServe's API models. It runs in KServe's environment: see the Makefile.

KServe generates these classes from its OpenAPI document. Its package has no other schema.
"""

import json

from kserve import Configuration, models


def is_required(model, attribute):
    """A generated class records this only in its setter."""
    instance = model.__new__(model)
    instance.local_vars_configuration = Configuration()
    try:
        setattr(instance, attribute, None)
    except ValueError:
        return True
    return False


def describe(model):
    keys = model.attribute_map
    return {
        "types": {keys[attribute]: name for attribute, name in model.openapi_types.items()},
        "required": [key for attribute, key in keys.items() if is_required(model, attribute)],
    }


if __name__ == "__main__":
    found = {name: each for name, each in vars(models).items() if hasattr(each, "openapi_types")}
    print(json.dumps({name: describe(model) for name, model in found.items()}))
