"""Writes the data that the guides use.

flowers.csv has Fisher's irises, and digits.npz has the 8x8 digits of Alpaydin and Kaynak, with a
test split. Both come with scikit-learn. tickets.csv is made up.
"""

import csv
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits, load_iris
from sklearn.model_selection import train_test_split

SUBJECTS = {"billing": ["invoice", "refund", "payment"], "login": ["password", "account", "code"]}
FORMS = ["My {} is wrong", "Where is my {}", "I need a new {}", "Please check the {}"]
ENDINGS = ["", "?", "!", " today", ", thanks"]


def flowers():
    irises = load_iris()
    yield ["sepal_length", "sepal_width", "petal_length", "petal_width", "species"]
    for sizes, species in zip(irises.data, irises.target, strict=True):
        yield [*sizes, irises.target_names[species]]


def tickets():
    yield ["body", "team"]
    for team, subjects in SUBJECTS.items():
        for subject, form, ending in product(subjects, FORMS, ENDINGS):
            yield [form.format(subject) + ending, team]


def digits():
    data = load_digits()
    pixels = (data.images * 255 / 16).round().astype(np.uint8)
    x_train, x_test, y_train, y_test = train_test_split(pixels, data.target, random_state=0)
    return {"x_train": x_train, "y_train": y_train, "x_test": x_test, "y_test": y_test}


def write(name, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows(rows)


if __name__ == "__main__":
    write("flowers.csv", flowers())
    write("tickets.csv", tickets())
    np.savez("digits.npz", **digits())
