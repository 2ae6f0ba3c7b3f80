"""Splitting a form. test_v1_request.py sends forms to a server."""

import tempfile

import pytest

from highwaynet.service.errors import BadRequest
from highwaynet.service.http.multipart import Part, form_boundary, split_form

FILE = b'name="f"; filename="a.png"'


def form(*parts):
    head = b"--b\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n"
    return b"".join(head % part for part in parts) + b"--b--\r\n"


def split(body):
    return split_form(body, form_boundary(body), max_parts=2000)


def test_large_parts_keep_their_bytes_and_never_reach_the_disk(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    content = "BMé\0".encode() * 1_000_000
    parts = split(form((FILE, content), (b'name="g"', content)))
    assert parts == [Part("f", "a.png", content), Part("g", None, content)]


@pytest.mark.parametrize("count", [0, 2000])
def test_a_form_may_have_any_number_of_fields_up_to_the_limit(count):
    assert len(split(form(*[(b'name="f"', b"x")] * count))) == count


def test_a_form_that_is_cut_anywhere_is_refused():
    body = form((FILE, b"first"), (FILE, b"second"))
    for end in range(len(b"--b\r\n"), len(body) - len(b"-\r\n")):
        with pytest.raises(BadRequest, match="ends before its closing boundary"):
            split(body[:end])


@pytest.mark.parametrize("options", [b'filename="a.png"', FILE + b";a" * 1000])
def test_a_part_with_no_name_or_an_endless_header_is_refused(options):
    with pytest.raises(BadRequest, match="not a valid multipart form"):
        split(form((options, b"x")))
