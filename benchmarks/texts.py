"""`highway train --text` with its defaults and each encoder, beside TF-IDF with a linear SVM.

FOLDER has NAME-train.csv and NAME-test.csv for each data set, with the text first and the label
second. Calibration is as `highway evaluate` gives it for the test file. It also checks that the
served accuracy is the trainer's, and leaves the bundles in --out for `benchmarks.text_serving`.
"""

import argparse
import json
import subprocess
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from highwaynet.export import export
from highwaynet.inputs.readers.tables.scan import read_columns
from highwaynet.model import train

from .harness import CACHE, HIGHWAY, Post, free_url, json_body, serving

ENCODERS = {"characters": None, "minilm": "sentence-transformers/all-MiniLM-L6-v2"}
REQUEST_ROWS = 256
THRESHOLD = 0.9
TITLES = {
    "baseline": "TF-IDF and a linear SVM",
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


def served_accuracy(bundle: Path, test: Texts) -> float:
    url = f"{free_url()}/predict"
    posts = []
    for start in range(0, len(test.texts), REQUEST_ROWS):
        texts = test.texts[start : start + REQUEST_ROWS]
        posts.append(Post(url, json_body(instances=texts, gates="none")))
    with serving(bundle, posts[0]):
        served = [label for post in posts for label in post.labels()]
    return mean(one == label for one, label in zip(served, test.labels, strict=True))


def describe_calibration(bundle: Path, test: Texts) -> str:
    """Returns the calibration error, and the share and the accuracy of the rows at THRESHOLD."""
    text, label = test.columns
    command = [HIGHWAY, "evaluate", bundle, test.path, "--text", text, "--label", label, "--json"]
    report = json.loads(subprocess.check_output(command))
    error = f"calibration error {100 * report['calibration_error']:.1f} points"
    [passed] = [each for each in report["thresholds"] if each["threshold"] == THRESHOLD]
    if not passed["rows"]:
        return f"{error}; no row passes {THRESHOLD}"
    return f"{error}; {passed['share']:.1%} pass {THRESHOLD}, with {passed['accuracy']:.1%} right"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=CACHE / "texts")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    names = sorted(path.name.removesuffix("-train.csv") for path in args.folder.glob("*-train.csv"))
    table: dict[str, list[str]] = {kind: [] for kind in TITLES}
    for name in names:
        training = read(args.folder / f"{name}-train.csv")
        test = read(args.folder / f"{name}-test.csv")
        text, label = training.columns
        table["baseline"].append(f"{baseline(training, test):.1%}")
        for kind, encoder in ENCODERS.items():
            out = args.out / f"{name}-{kind}.safetensors"
            result = train(
                training.path,
                test=test.path,
                text=text,
                label=label,
                encoder=encoder,
                seed=args.seed,
                out=out,
            )
            bundle = export(out, out=out.with_suffix("")).path
            served = served_accuracy(bundle, test)
            accuracies = f"the trainer has {result.test_accuracy:.2%}, and the server {served:.2%}"
            print(f"{name}, {kind}: {accuracies}", flush=True)
            if served != result.test_accuracy:
                raise SystemExit("they must be equal")
            calibration = describe_calibration(bundle, test)
            print(f"{name}, {kind}: temperature {result.temperature:.2f}, {calibration}")
            table[kind].append(f"{result.test_accuracy:.1%} in {result.seconds:.0f} s")
    print(f"{'':34}", *(f"{name:>16}" for name in names))
    for kind, cells in table.items():
        print(f"{TITLES[kind]:34}", *(f"{cell:>16}" for cell in cells))


if __name__ == "__main__":
    main()
