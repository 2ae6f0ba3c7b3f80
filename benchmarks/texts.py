"""`highway train --text` with its defaults and each encoder, beside TF-IDF with a linear SVM.

FOLDER has NAME-train.csv and NAME-test.csv for each data set, with the text first and the label second. It also checks
that the served accuracy is the trainer's, and leaves the bundles in --out for `benchmarks.text_serving`.
"""

import argparse
import json
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from highwaynet.export import export
from highwaynet.inputs.readers.tables.scan import read_columns
from highwaynet.model import train

from .harness import CACHE, Post, free_port, running, serve_command

ENCODERS = {"characters": None, "minilm": "sentence-transformers/all-MiniLM-L6-v2"}
TITLES = {
    "characters": "Character CNN, 2 highway layers",
    "minilm": "Frozen MiniLM, 2 highway layers",
}


class Texts(NamedTuple):
    path: Path
    columns: list[str]
    texts: list[str]
    labels: list[str]


def read(path: Path) -> Texts:
    columns = read_columns(path)
    return Texts(path, list(columns), *map(list, columns.values()))


def baseline(training: Texts, test: Texts) -> float:
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    model = make_pipeline(make_union(words, characters), LinearSVC(random_state=0))
    return float(model.fit(training.texts, training.labels).score(test.texts, test.labels))


def over_http(bundle: Path, test: Texts) -> float:
    url = f"http://127.0.0.1:{(port := free_port())}/predict"
    posts = [
        Post(
            url,
            json.dumps({"instances": test.texts[start : start + 256], "gates": "none"}).encode(),
        )
        for start in range(0, len(test.texts), 256)
    ]
    with running(serve_command(bundle, port), {}, posts[0], "highway"):
        served = [one["label"] for post in posts for one in json.loads(post.send())["predictions"]]
    return mean(one == label for one, label in zip(served, test.labels, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=CACHE / "texts")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    names = sorted(path.name.removesuffix("-train.csv") for path in args.folder.glob("*-train.csv"))
    table: dict[str, list[str]] = {
        title: [] for title in ("TF-IDF and a linear SVM", *TITLES.values())
    }
    for name in names:
        training, test = (read(args.folder / f"{name}-{split}.csv") for split in ("train", "test"))
        table["TF-IDF and a linear SVM"].append(f"{baseline(training, test):.1%}")
        for kind, encoder in ENCODERS.items():
            (text, label), out = training.columns, args.out / f"{name}-{kind}.safetensors"
            result = train(
                training.path,
                test=test.path,
                text=text,
                label=label,
                encoder=encoder,
                seed=args.seed,
                out=out,
            )
            served = over_http(export(out, out=out.with_suffix("")).path, test)
            print(
                f"{name}, {kind}: the trainer has {result.test_accuracy:.2%}, and the server {served:.2%}",
                flush=True,
            )
            if served != result.test_accuracy:
                raise SystemExit("they must be equal")
            table[TITLES[kind]].append(f"{result.test_accuracy:.1%} in {result.seconds:.0f} s")
    for title, cells in {"": names, **table}.items():
        print(f"{title:34}", *(f"{cell:>16}" for cell in cells))


if __name__ == "__main__":
    main()
