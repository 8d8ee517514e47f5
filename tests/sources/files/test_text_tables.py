import csv
import gzip
import io
import re

import numpy as np
import pytest
from allocations import peak_bytes
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from reading import matrix, read

from xpca._sources.files import Files, open_files

CLEAN = "name,a,b\nx,1.5,-2\n007,0.25,3e2\nz,4,0.125\n"
VALUES = [[1.5, -2], [0.25, 300], [4, 0.125]]


@pytest.fixture
def table(tmp_path):
    def write_and_read(text, name="x.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(tmp_path / name, **options)

    return write_and_read


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "padded": CLEAN.replace(",", ", "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'name,a,b\nx,"1,5",-2\n007,"0,25",3e2\nz,4,"0,125"\n',
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n , ,\n  \n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": CLEAN.replace("\n", ",\n").replace("b,", "b"),
    "title": "Results of 2024\n\n" + CLEAN,
    "padded title": "Results,,\nSamples,3,\n,,\n" + CLEAN,
    "comments": "# made by a, b, c\n# on Monday\n" + CLEAN,
    "excel's hint": "sep=,\n" + CLEAN,
    "groups above the names": "Details,Values,\n" + CLEAN,
    "typographic minus": CLEAN.replace("-", "−"),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("rows", [1, 100])
def test_tables_as_people_save_them(table, form, rows):
    result = table(SAVED[form], rows=rows)
    assert_array_equal(result.values, VALUES)
    assert result.reader.layout.names == ("a", "b")
    assert result.carried == {"name": ["x", "007", "z"]}


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n0.25,300\n4,0.125\n",
        "1,5;-2\n0,25;300\n4;0,125\n",
        "1,5 -2,0\n0,25 300,0\n4,0 0,125\n",
        "Title\n1.5,-2\n0.25,300\n4,0.125\n",
    ],
)
def test_no_header(table, text):
    result = table(text)
    assert_array_equal(result.values, VALUES)
    assert result.reader.layout.names is None


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (",a,b\n2,1.5,-2\n0,0.25,300\n1,4,0.125\n", "ab"),
        ('"a","b"\n"1",1.5,-2\n"2",0.25,300\n"3",4,0.125\n', "ab"),
        ("Unnamed: 0,a,b\n0,1.5,-2\n1,0.25,300\n2,4,0.125\n", "ab"),
        (",0,1\n0,1.5,-2\n1,0.25,300\n2,4,0.125\n", "01"),
        ("0,1\n1.5,-2.0\n0.25,300.0\n4.0,0.125\n", "01"),
        ("# a b\n1.5 -2\n0.25 300\n4 0.125\n", "ab"),
        ("zip,a,b\n01234,1.5,-2\n99999,0.25,300\n55555,4,0.125\n", "ab"),
        ("a,a\n1.5,-2\n0.25,300\n4,0.125\n", ["a", "a.1"]),
    ],
)
def test_row_numbers_codes_and_headers_as_programs_write_them(table, text, names):
    result = table(text)
    assert_array_equal(result.values, VALUES)
    assert result.reader.layout.names == tuple(names)


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        ("n,a\n1,.5\n2,.1\n5,.3\n", "'n' looks like an ID.*keep", {"keep": "n"}, [[0.5]]),
        ("a,user_id\n.5,7\n.1,3\n", "'user_id' looks like an ID", {"exclude": "user_id"}, [[0.5]]),
        ("n,a\n1,.5\n2,.1\n3,.3\n", "in columns to", {"columns": ["a", "n"]}, [[0.5, 1]]),
        ("a;b\n1.234;5\n7;2\n", "Line 2: '1.234'.*thousands=", {"thousands": "."}, [[1234, 5]]),
        ("a;b\n1,234;5\n7;2\n", "decimal=','", {"decimal": ","}, [[1.234, 5]]),
        ("land,2019,2020\nx,1.5,2.5\ny,3.5,1.5\n", "header=True", {"header": True}, [[1.5, 2.5]]),
        ("400,500\n1.5,2.5\n3.5,1.5\n", "header=False", {"header": False}, [[400, 500]]),
        ("a,b\ncm,kg\n1.5,2\n2.5,1\n", "skip_rows=1", {"skip_rows": 1}, [[1.5, 2]]),
        ("a,b\n1.5,\n2.5,\n", "'b' has no values.*exclude", {"exclude": "b"}, [[1.5]]),
        ("n,a\nx,1.5\ny,2\nTotal,3.5\n", "Line 4 .*totals", {"keep": "n"}, [[1.5]]),
        ("é,b\n1.5,2\n".encode("cp1252"), "with encoding", {"encoding": "cp1252"}, [[1.5, 2]]),
        ("a\tb\n1.5\t2\n".encode("utf-16"), "with encoding", {"encoding": "utf-16"}, [[1.5, 2]]),
    ],
)
def test_what_is_ambiguous_names_the_flag_that_settles_it(table, text, message, options, expected):
    with pytest.raises(ValueError, match=rf"x\.csv: .*{message}"):
        table(text)
    assert_array_equal(table(text, **options).values[:1], expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1.5,2\n\n2.5,oops\n1,1\n", "Line 4, column 'b': 'oops' is not a number"),
        ("1.5,oops\n2.5,1\n1,1\n", "Line 1, column 2: 'oops'"),
        ("a,b\n1.5,$2\n2.5,$1\n", "Line 2, column 'b'"),
        ("a;b\n1,5;2\n2,5;1.5\n", "Line 3, column 'b': '1.5'"),
        ("a,b,c\n1.5,2\n2.5,1,3\n3.5,1,2\n", "Line 2 has 2 fields"),
        ("1.5,2\n2.5,1,3\n3.5,1,2\n", "Line 1 has 2 fields"),
        ("a,b,c,d\n1.5,2\n2.5,1\n", "Line 1 has 4 names"),
        ('n,a\nx,1.5\ny,2.5\n"z,1\n', "Line 4 never ends"),
        (" 1.0 -2.0\n-1.0  2.0\n", "aligned with spaces"),
        ("a,b\n", "no rows"),
        ('a, n\r\n1.5\r\r, "b, c"\r.5, d\r\r', "mixes kinds of line end"),
        ("a,b\nx,y\nz,w\n", "None of its columns"),
    ],
)
def test_faults_are_placed(table, text, message):
    with pytest.raises(ValueError, match=rf"x\.csv: .*{message}"):
        table(text)


def test_missing_values_booleans_and_grouped_digits(table):
    result = table("a;b;c\n1.234,5;True;NA\n2,5;false; n/a\n;TRUE;3\n")
    assert_array_equal(result.values, [[1234.5, 1, np.nan], [2.5, 0, np.nan], [np.nan, 1, 3]])


def long_text(X, label=lambda row: "x"):
    return "name,a,b\n" + "".join(
        f"{label(i)},{a!r},{b!r}\n" for i, (a, b) in enumerate(X.tolist())
    )


def test_a_file_longer_than_its_sample(table):
    X = matrix(6000, 2)
    text = long_text(X, lambda row: '"two\nlines"' if row == 9 else "x")
    packed = gzip.compress(text.encode())
    result = table(packed, "x.TSV.GZ", rows=500)
    assert_array_equal(result.values, X)
    assert result.reader.estimated_rows == pytest.approx(6000, rel=0.05)
    with pytest.raises(ValueError, match="Line 6003, column 'a': 'late'"):
        table(text + "x,late,1\n", rows=500)
    with pytest.raises(ValueError, match=r"x\.csv\.gz: .*truncated"):
        table(packed[:-50], "x.csv.gz", rows=500)


def test_a_column_that_starts_with_words_is_not_dropped(table):
    text = long_text(matrix(6000, 2), lambda row: "pending" if row < 2500 else 1.5)
    with pytest.raises(ValueError, match="'name' is mostly numbers"):
        table(text, rows=500)
    assert len(table(text, rows=500, keep="name").carried["name"]) == 6000


@settings(max_examples=60)
@given(
    st.lists(st.text('a0 ,;"\n\té=', max_size=6), min_size=3, max_size=9),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(",;\t"),
    st.integers(1, 5),
)
def test_carried_text_is_unchanged(tmp_path_factory, labels, quoting, delimiter, rows):
    X, text = matrix(len(labels), 2), io.StringIO()
    lines = [[a, label, b] for label, (a, b) in zip(labels, X.tolist(), strict=True)]
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([["a", "n", "b"], *lines])
    path = tmp_path_factory.mktemp("text") / "x.csv"
    path.write_bytes(text.getvalue().encode())
    result = read(path, keep="n", rows=rows)
    assert result.carried == {"n": labels}
    assert_array_equal(result.values, X)


def test_quotes_within_and_after_spaces(table):
    assert table('a,n\n1.5,5" disk\n2.5,"b,\nc"\n', rows=1).carried == {"n": ['5" disk', "b,\nc"]}
    assert table('a, n\n1.5, "b, c"\n2.5, d\n').carried == {"n": ["b, c", "d"]}


def test_shards_are_matched_by_name(tmp_path, table):
    table(CLEAN, "1.csv")
    (tmp_path / "2.csv").write_text("name,a,b\n")
    (tmp_path / "3.csv").write_text("B;a;name\n7,5;8;12\n")
    result = read(tmp_path)
    assert_array_equal(result.values, [*VALUES, [8, 7.5]])
    assert result.carried == {"name": ["x", "007", "z", "12"]}
    for text, message in (("name,a\nx,1", "no column 'b'"), ("name,a,b,c\nx,1,2,3", "column 'c'")):
        (tmp_path / "4.csv").write_text(text)
        with pytest.raises(ValueError, match=rf"4\.csv: .*{message}"):
            read(tmp_path)


def test_choosing_columns_and_weights(table):
    text = 'name,a*,"b"" --",c,w\nx,1.5,2.5,3.5,2\ny,0.5,1.5,2.5,0\n'
    result = table(text, columns=["c", "a*"], weights="w")
    assert_array_equal(result.values, [[3.5, 1.5], [2.5, 0.5]])
    assert_array_equal(result.weights, [2, 0])
    assert (result.reader.carried, result.reader.left_out) == (("name", "w"), ('b" --',))
    assert table(text, names=['b" --'], exclude="c").reader.carried == ("name", "a*", "w")
    with pytest.raises(ValueError, match=r"Line 3, column 'w': weights must be"):
        table(text.replace(",0\n", ",-1\n"), weights="w")
    with pytest.raises(ValueError, match="no column 'd', which the model"):
        table(text, names=["d"])


def test_transpose(table):
    result = table(CLEAN, transpose=True, names=["z", "x"], memory=10**9)
    assert_array_equal(result.values, [[4, 1.5], [0.125, -2]])
    assert result.carried == {"sample": ["a", "b"]}


def test_a_wide_table_is_held_for_its_many_passes(tmp_path):
    X = matrix(30, 3000)
    np.savetxt(tmp_path / "x.csv", X, delimiter=",")
    result = read(tmp_path / "x.csv", memory=10**9)
    assert_array_equal(result.values, X)
    assert result.reader.transposed().layout[:2] == (3000, 30)


def test_totals_are_noticed_among_chosen_columns(table):
    with pytest.raises(ValueError, match=r"Line 4 .*totals"):
        table("n,a,b\nx,1.5,1\ny,2,0.5\nTotal,3.5,1.5\n", columns="a")


def with_totals(values, label, place=None, digits=2):
    rows = [[f"r{index}", *row] for index, row in enumerate(values.round(digits).tolist())]
    rows.insert(len(rows) if place is None else place, [label, *values.sum(axis=0).round(digits)])
    return "name,a,b,c\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("n_rows", [3, 6000])
@pytest.mark.parametrize(("label", "place"), [("Summe", None), ("合計", 0), ("", None)])
def test_a_row_of_totals_is_known_by_its_values(table, n_rows, label, place):
    text = with_totals(5 + matrix(n_rows, 3), label, place)
    with pytest.raises(ValueError, match=rf"Line {2 if place == 0 else n_rows + 2} .*totals"):
        table(text, rows=500)
    assert len(table(text, rows=500, keep="name").values) == n_rows + 1


def test_totals_without_a_label(table):
    text = re.sub(r"(?m)^\w+,", "", with_totals(matrix(9, 3), "x", digits=6))
    with pytest.raises(ValueError, match=r"Line 11 .*totals.*columns"):
        table(text)
    assert len(table(text, columns=list("abc")).values) == 10


@pytest.mark.parametrize(
    "values", [matrix(50, 3) - matrix(50, 3).mean(axis=0), np.eye(3)[[0, 0]], np.ones((2, 3))]
)
def test_samples_that_merely_balance_or_repeat_are_no_totals(table, values):
    text = "".join(f"x,{a},{b},{c}\n" for a, b, c in values)
    assert_array_equal(table("n,a,b,c\n" + text).values, values)


def test_ids_written_as_floats_are_refused_but_not_other_whole_numbers(table):
    with pytest.raises(ValueError, match="'user_id' looks like an ID"):
        table("a,user_id\n.5,1234.0\n.1,\n.3,17.0\n")
    with pytest.raises(ValueError, match="'n' looks like an ID"):
        table("n,a\n" + "".join(f"{row}.0,0.5\n" for row in range(20)))
    assert table("dose,a\n1.0,.5\n2.0,.1\n4.0,.3\n").values.shape == (3, 2)


def test_a_table_too_wide_for_the_budget_is_refused_before_it_is_parsed(tmp_path):
    (tmp_path / "x.csv").write_text(("1," * 999_999 + "1\n") * 3)

    def refused():
        with pytest.raises(MemoryError, match="1,000,000 columns"):
            open_files(Files(tmp_path / "x.csv"), memory=200_000_000)

    assert peak_bytes(refused) < 30e6
