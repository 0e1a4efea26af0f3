"""Irregular files give the same rows as a well-formed one, or an error that names the cause."""

import gzip
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest

from stratagem.errors import InputError
from stratagem.sources.formats.text_table import read_text_table
from stratagem.sources.formats.type_inference import infer_and_cast
from stratagem.sources.listing import list_files
from stratagem.spec.source import FormatSpec

WELL_FORMED_CSV = (
    "user,time,amount,country\n007,2024-03-01,1234.5,NA\nb,2024-03-02,,Côte d'Ivoire\nc,2024-03-03,2,\n"
)
EXPECTED_ROWS = [
    {"user": "007", "time": "2024-03-01", "amount": 1234.5, "country": "NA"},
    {"user": "b", "time": "2024-03-02", "amount": None, "country": "Côte d'Ivoire"},
    {"user": "c", "time": "2024-03-03", "amount": 2.0, "country": None},
]


def read_rows(*paths, required_columns=("user",), types=None, **format_settings):
    spec = FormatSpec(**format_settings)
    with read_text_table(
        list_files(map(str, paths), Path()), spec, dict.fromkeys(required_columns, "user")
    ) as text_table:
        rows, invalid_values = infer_and_cast(text_table, spec, types or {})
        table = rows.read_all()
    return table.select(range(1, table.num_columns)).to_pylist(), invalid_values


@pytest.mark.parametrize(
    "text",
    [
        WELL_FORMED_CSV,
        "\ufeff" + WELL_FORMED_CSV.replace("\n", "\r\n"),
        WELL_FORMED_CSV.replace(",", "\t"),
        WELL_FORMED_CSV.replace(",", "|"),
        WELL_FORMED_CSV.replace(",", ";").replace("1234.5", "1234,5"),
        WELL_FORMED_CSV.replace(",", ";").replace("1234.5", "1.234,50"),
        WELL_FORMED_CSV.replace("1234.5", '"1,234.50"'),
        WELL_FORMED_CSV.replace(",", " ,  "),
        "Orders export\n\n" + WELL_FORMED_CSV,
        "Exported,2024-04-01,by,finance\n,,,\n" + WELL_FORMED_CSV,
        WELL_FORMED_CSV.replace("\n", "\n\n") + ",,,\n",
        WELL_FORMED_CSV.replace("2,\n", "2\n"),
        WELL_FORMED_CSV.replace("\n", ",\n"),
        WELL_FORMED_CSV.replace(",,", ",NA,"),
        WELL_FORMED_CSV.replace(",,", ",\\N,"),
        WELL_FORMED_CSV.replace("c,", "user,time,amount,country\nc,"),
        WELL_FORMED_CSV.rstrip(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(project_directory, text):
    assert read_rows(project_directory.write("orders.csv", text.encode())) == (EXPECTED_ROWS, {})


def test_files_are_matched_by_column_name_in_any_case_order_and_compression(project_directory):
    project_directory.write("data/a.csv.gz", gzip.compress(b"user,amount\na,1\n"))
    project_directory.write("data/b [copy].csv", "AMOUNT;Note;User\n2.5;hi;b\n")
    project_directory.write("data/empty.csv", "")
    project_directory.write("data/_SUCCESS", "x")
    project_directory.write("data/README.md", "x")
    rows, _ = read_rows(project_directory.path / "data")
    assert rows == [{"user": "a", "amount": 1, "Note": None}, {"user": "b", "amount": 2.5, "Note": "hi"}]


def test_compressed_files_with_long_rows_are_read_under_the_lowest_memory_limit(
    project_directory, monkeypatch
):
    monkeypatch.setenv("STRATAGEM_MEMORY_LIMIT", "512MB")
    text = b"user,note\n" + b"a,short\n" * 200 + (b"b," + b"x" * 7_000_000 + b"\n") * 3
    for index in range(4):
        project_directory.write(f"data/{index}.csv.gz", gzip.compress(text, 1))
    rows, _ = read_rows(project_directory.path / "data", types={"note": "string"})
    assert [len(row["note"]) for row in rows] == ([5] * 200 + [7_000_000] * 3) * 4


def test_a_workbook_reads_like_its_csv(project_directory):
    workbook = openpyxl.Workbook()
    for row in (["Orders"], [], ["user", "time", "amount"], [17850, datetime(2024, 3, 1, 9, 30), 2.5]):
        workbook.active.append(row)
    workbook.save(project_directory.path / "orders.xlsx")
    rows, _ = read_rows(project_directory.path / "orders.xlsx", types={"user": "id"})
    assert rows == [{"user": "17850", "time": "2024-03-01 09:30:00", "amount": 2.5}]


@pytest.mark.parametrize(
    ("content", "remedy", "setting", "amount"),
    [
        (b'user,amount\na,"1,500"\n', "decimal", {"csv": {"decimal": "."}}, 1500),
        (b"user;amount\na;1.500\n", "decimal", {"csv": {"decimal": ","}}, 1500),
        (b"user   amount\na      1500\n", "whitespace", {"csv": {"delimiter": "whitespace"}}, 1500),
        ("user,amount\né,1500\n".encode("cp1252"), "encoding", {"csv": {"encoding": "cp1252"}}, 1500),
        ("user,amount\na,1500\n".encode("utf-16"), "encoding", {"csv": {"encoding": "utf-16"}}, 1500),
        (b"a,2024-03-01,1.5\nb,2024-03-02,2\n", "columns", {"columns": ["user", "time", "amount"]}, 1.5),
    ],
)
def test_an_ambiguous_file_names_the_setting_that_resolves_it(
    project_directory, content, remedy, setting, amount
):
    file = project_directory.write("orders.csv", content)
    with pytest.raises(InputError, match=remedy):
        read_rows(file)
    assert read_rows(file, **setting)[0][0]["amount"] == amount


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,amount\na,1\nb,2,5\nc,3\n", "row 3 of .* has more values"),
        ("user,a,A\nx,1,2\n", "two columns named"),
        ("usr,amount\na,1\n", "no column `user`. Did you mean `usr`"),
        ('user,note\na,"open\nb,x\nc,y\n', "quote"),
    ],
)
def test_a_malformed_file_is_rejected(project_directory, text, message):
    with pytest.raises(InputError, match=message):
        read_rows(project_directory.write("orders.csv", text))


def test_a_few_times_among_numbers_are_reported_as_invalid(project_directory):
    file = project_directory.write("orders.csv", "user,amount,time\na,1,10:00\nb,2,11:00\nc,12:30,7\n")
    assert {name: invalid.value for name, invalid in read_rows(file)[1].items()} == {"amount": "12:30"}


def test_a_non_numeric_value_never_becomes_null(project_directory):
    file = project_directory.write("orders.csv", "user,amount\na,1.5\nb,12.5x\n")
    rows, invalid_values = read_rows(file)
    assert [row["amount"] for row in rows] == ["1.5", "12.5x"]
    assert invalid_values["amount"].value == "12.5x"
    with pytest.raises(InputError, match=r"`amount` holds numbers, but .*orders.csv has `12.5x`"):
        read_rows(file, types={"amount": "double"})
    assert read_rows(file, nulls=["12.5x"])[0][1]["amount"] is None


@pytest.mark.parametrize("value", ["$1,200.50", "12 €", "5%", "(5)", "5-", "\u22125"])
def test_numbers_with_symbols_are_reported_as_invalid_values(project_directory, value):
    _, invalid_values = read_rows(project_directory.write("orders.csv", f'user,amount\na,"{value}"\n'))
    assert (invalid_values["amount"].value, invalid_values["amount"].surely_wrong) == (value, True)


def test_globs_match_subdirectories_and_a_path_with_no_file_is_named(project_directory):
    for name in ("2024/01/a.csv", "2024/02/b.csv", "2024/c.csv"):
        project_directory.write(name, "x")
    assert [file.name for file in list_files(["*/0?/*.csv"], project_directory.path)] == ["a.csv", "b.csv"]
    assert [file.name for file in list_files(["**/*.csv"], project_directory.path)] == [
        "a.csv",
        "b.csv",
        "c.csv",
    ]
    assert [file.name for file in list_files(["2024/0*"], project_directory.path)] == ["a.csv", "b.csv"]
    with pytest.raises(InputError, match=r"no file matches .*2025"):
        list_files(["2025/*.csv"], project_directory.path)


def test_the_public_files_read_as_published(shared_data):
    names = [f"c{index}" for index in range(15)]
    rows, _ = read_rows(
        shared_data / "adult/adult.data", shared_data / "adult/adult.test", required_columns=(), columns=names
    )
    assert len(rows) == 32_561 + 16_281
    assert (rows[32_561]["c0"], rows[32_561]["c14"]) == (25, "<=50K.")
    races, _ = read_rows(shared_data / "f1/races.csv", required_columns=())
    assert (races[0]["raceId"], races[0]["name"], races[0]["fp1_date"]) == (1, "Australian Grand Prix", None)
    results, _ = read_rows(shared_data / "f1/results.csv", required_columns=())
    assert (results[0]["position"], results[0]["fastestLapSpeed"], results[1]["time"]) == (1, 218.3, "+5.478")


def test_files_that_are_read_together_keep_their_order_and_each_row_its_file(project_directory):
    texts = ["1,a\n2,b\n", "3,c\r\n", "4\n", "5,e\n"], ["6;f\n", "7;g\n"]
    for index, text in enumerate(texts[0] + texts[1]):
        header = "n;user" if ";" in text else "n,user"
        project_directory.write(f"{index}.csv", (header + ("\r\n" if "\r" in text else "\n") + text).encode())
    with read_text_table(list_files([str(project_directory.path)], Path()), FormatSpec(), {}) as text_table:
        table = infer_and_cast(text_table, FormatSpec(), {})[0].read_all()
    assert (table["n"].to_pylist(), table["file"].to_pylist()) == ([*range(1, 8)], [0, 0, 1, 2, 3, 4, 5])
