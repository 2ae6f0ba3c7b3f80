"""The project's Markdown pages, and the links, code and commands in them."""

import re
import shlex
from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.support.tools import ROOT

README = ROOT / "README.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/*.md")])
MARKDOWN = MarkdownIt("commonmark").enable("table")
ASSIGNMENT = re.compile(r"[A-Z_]+=.*")


class Block(NamedTuple):
    kind: str
    """All that follows its opening fence, such as `sh` or `sh norun`."""
    text: str


class Command(NamedTuple):
    variables: dict[str, str]
    words: list[str]


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page):
    tokens = MARKDOWN.parse(page.read_text())
    return [Block(token.info, token.content) for token in tokens if token.type == "fence"]


def inline_tokens(page):
    return [child for token in MARKDOWN.parse(page.read_text()) for child in token.children or ()]


def code_spans(page):
    return [token.content for token in inline_tokens(page) if token.type == "code_inline"]


def links(page):
    """Returns the targets of its links and its images."""
    targets = [token.attrGet("href") or token.attrGet("src") for token in inline_tokens(page)]
    return [target for target in targets if target]


def anchors(page):
    """Returns those that GitHub gives its headings."""
    tokens = MARKDOWN.parse(page.read_text())
    titles = [tokens[n + 1].content for n, each in enumerate(tokens) if each.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def commands(script):
    """Yields each command of a shell script that has no pipes or redirections."""
    pending = ""
    for line in script.replace("\\\n", "").splitlines(keepends=True):
        pending += line
        try:
            words = shlex.split(pending, comments=True)
        except ValueError:  # A quoted word goes on in the next line.
            continue
        pending = ""
        variables = {}
        while ASSIGNMENT.fullmatch(words[0]):
            name, value = words.pop(0).split("=", 1)
            variables[name] = value
        yield Command(variables, words)
    assert not pending, f"a quote is not closed: {pending}"


def python_example(page, containing):
    """Returns the one block of Python in a page of docs/ that has a text."""
    python = [block.text for block in blocks(ROOT / "docs" / page) if block.kind == "python"]
    [text] = [text for text in python if containing in text]
    return text


def highway_arguments(page, containing):
    """Returns the arguments of the one `highway` command in a page of docs/ that has a word."""
    scripts = [block.text for block in blocks(ROOT / "docs" / page) if block.kind == "sh"]
    every = [command.words for script in scripts for command in commands(script)]
    [words] = [words for words in every if words[0] == "highway" and containing in words]
    return words[1:]
