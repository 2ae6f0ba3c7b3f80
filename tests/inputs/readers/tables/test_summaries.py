"""A row is left out as a summary only if its numbers show that it is one."""

import tracemalloc

import pytest

from highwaynet.inputs import InputError
from highwaynet.inputs.read_options import ReadOptions
from highwaynet.inputs.readers.tables import open_layout
from highwaynet.inputs.readers.tables.scan import read_columns, scan
from tests.support.awkward import are_equal, awkward_table
from tests.support.dialects import delimited, save, with_decimal_commas

HEADER = ["customer", "sales", "units", "kind"]
ROWS = [[f"c{n}", 100.25 + n * 37 % 61, 1 + n * 5 % 7, "ab"[n % 2]] for n in range(24)]
GROUPS = [ROWS[:8], ROWS[8:9], ROWS[9:]]


def total(word, rows=ROWS, count=1):
    return [word, sum(row[1] for row in rows) / count, sum(row[2] for row in rows) / count, None]


def with_subtotals(word):
    return [row for group in GROUPS for row in [*group, total(word, group)]]


@pytest.mark.parametrize("write", [delimited, with_decimal_commas])
@pytest.mark.parametrize(
    "rows",
    [
        [*ROWS, total("Total")],
        [*ROWS, total(None)],
        [*ROWS, total("Jumlah")],
        [*ROWS, total("Average", count=24)],
        [*ROWS, total("Total (all shops)"), ["Count", 24, 24, None]],
        [total("Total"), *ROWS],
        [total("Total"), *with_subtotals("Subtotal")],
        [*with_subtotals("East Total"), total("Grand Total")],
        with_subtotals(None),
    ],
)
def test_a_summary_is_left_out_and_named(read, write, rows):
    actual = read(write([HEADER, *rows]), label="kind")
    assert actual[1:3] == read(delimited([HEADER, *ROWS]), label="kind")[1:3]
    assert actual.warnings.count("was skipped as a total") == len(rows) - len(ROWS)


def test_a_table_of_two_columns_may_have_a_total(read):
    assert read("kind,size\na,55\nb,5\nTotal,60\n", label="kind").labels == ["a", "b"]


@pytest.mark.parametrize("word", ["Total", "Max", "Average", "Total Gas"])
@pytest.mark.parametrize("place", [0, 12, 24])
@pytest.mark.parametrize("label", ["a", 1])
def test_a_customer_is_data_whatever_its_name(read, word, place, label):
    rows = [[*row[:3], label] for row in [*ROWS[:place], [word, 120.5, 3], *ROWS[place:]]]
    actual = read(delimited([HEADER, *rows]), label="kind")
    assert (len(actual.rows), actual.warnings) == (25, "")
    assert len(read(delimited([HEADER, *rows, total("Total", rows)]), label="kind").rows) == 25


def test_a_customer_may_share_a_number_with_the_rows_above(read):
    content = "customer,sales,kind\nShell,100,1\nTotal,120,1\nBP,90,0\n"
    assert read(content, label="kind").labels == ["1", "1", "0"]


@pytest.mark.parametrize("word", ["total", "average", "all"])
def test_a_category_is_data_though_some_of_its_rows_add_up(read, word):
    rows = [[word if n % 3 == 2 else "part", [1, 2, 3, 2, 2, 2, 5][n % 7]] for n in range(60)]
    actual = read(delimited([["kind", "size"], *rows]), label="kind")
    assert (len(actual.rows), actual.warnings) == (60, "")


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ([*ROWS, total("Total", ROWS[3:])], 26),
        ([*ROWS, total(None, ROWS[3:])], 26),
        ([total("Total", ROWS[3:]), *ROWS], 2),
        ([*ROWS, total("Total"), ["Median", 130.25, 4, None]], 27),
        ([row for group in GROUPS[::2] * 3 for row in [total("East Total", group), *group]], 2),
        ([*ROWS, *([*total("Total", group)[:3], "a"] for group in GROUPS[::2] * 2)], 26),
        ([*ROWS, [*total("Snitt", count=24)[:3], "a"]], 26),
        ([*ROWS[1:8], total("Subtotal", ROWS[:8]), *ROWS[8:]], 9),
    ],
)
def test_a_summary_that_does_not_add_up_is_refused_until_told(read, rows, line):
    content = delimited([HEADER, *rows])
    with pytest.raises(InputError, match=f"line {line} .* may be a total.*--all-rows"):
        read(content, label="kind")
    assert len(read(content, label="kind", all_rows=True).rows) == len(rows)


@pytest.mark.parametrize("second", [["c1", 100.25, 1, None], ["c1", 100.25, 9, None]])
def test_a_row_that_repeats_the_first_is_not_its_total(read, second):
    assert len(read(delimited([HEADER, ROWS[0], second, *ROWS[2:]]), label="kind").rows) == 24


def test_small_numbers_that_add_up_by_chance_lose_no_row(read):
    content = "damage,claims\nMinor,1\nPartial,2\nTotal,3\nMinor,1\nPartial,0\n"
    with pytest.raises(InputError, match=r"line 4 .* may be a total"):
        read(content)
    learnt = read("damage,claims\n" + "Minor,1\nPartial,5\nTotal,2\n" * 9).encoding
    assert len(read(content, learnt).rows) == 5
    assert len(read("price,qty\n19.99,1\n9.99,1\n29.98,2\n9.99,3\n").rows) == 4


def test_a_counters_third_row_is_no_total(read):
    assert len(read("n,size,kind\n1,5,7\n2,6,8\n3,,\n4,5,7\n", label="kind").rows) == 4


@pytest.mark.slow
def test_an_awkward_table_is_read_right_or_refused_by_line(tmp_path):
    right = 0
    for seed in range(150):
        table = awkward_table(seed)
        try:
            columns = read_columns(save(tmp_path, table.name, table.content), "kind")
        except InputError as error:
            assert table.traits[1:] not in ([], ["title"]), seed
            assert ", line " in str(error) or ", row " in str(error), seed
            continue
        assert are_equal(columns, table.columns), (seed, table.traits)
        right += 1
    assert right >= 100


@pytest.mark.slow
def test_the_search_for_summaries_holds_no_rows(tmp_path):
    peaks = []
    for repeats in (1000, 4000):
        rows = ROWS * repeats
        path = save(tmp_path, "d.csv", delimited([HEADER, *rows, total("Total", rows)]))
        tracemalloc.start()
        length = scan(open_layout(path, ReadOptions(label="kind"))).length
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert length == len(rows)
    assert peaks[1] < 1.2 * peaks[0]
