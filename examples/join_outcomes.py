"""Joins a prediction log's inputs to their true labels, as a table to train on: more.csv.

outcomes.csv has a request_id and the true label. That suits requests of one row. For others, send
an id in each record, and join by that.
"""

import json
from pathlib import Path

import pandas as pd

with Path("predictions.jsonl").open("rb") as log:
    lines = [json.loads(line) for line in log]
inputs = pd.DataFrame([line["input"] for line in lines])  # Records, or else texts in the column 0.
inputs["request_id"] = [line["request_id"] for line in lines]
outcomes = pd.read_csv("outcomes.csv", dtype=str)
joined = inputs.merge(outcomes, on="request_id")
joined.drop(columns="request_id").to_csv("more.csv", index=False)
