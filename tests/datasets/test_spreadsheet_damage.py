"""What spreadsheets do to answers and to text."""

import datetime
import zipfile

import pytest

from tests.datasets.rows import pairs, read

DAMAGED = {
    "into a date": [
        *("1月2日", "01月02日", "2024年1月", "1월 2일", "2-Jan", "02-Jan-24", "Jan-50", "02. Mrz", "02-févr"),
        *("2024/1/2", "1/2/2024", "01/02/24", "02.01.2024", "2024-01-02 00:00:00", "25:03:00", "3:04"),
    ],
    "rounded": ["1.23457E+17", "1,23457E+17", "-1E+15", "1.23457E-05", "2.00E+03"],
    "formula error": ["#DIV/0!", "#N/A", "#NAME?", "#VALUE!", "#WERT!", "#¿NOMBRE?", "########", "Err:502"],
}
SOUND = ["1/2", "3:4", "3:45", "1e5", "1.2505E+03", "3月", "May", "May 5", "2-3", "2024-01-02", "#FF0000", "1.2.3"]


def workbook(path, rows):
    """A cell is a value, or a value and its number format."""
    import openpyxl

    book = openpyxl.Workbook()
    for row_number, row in enumerate(rows, 1):
        for column_number, cell in enumerate(row, 1):
            value, number_format = cell if isinstance(cell, tuple) else (cell, None)
            written = book.active.cell(row_number, column_number, value)
            if number_format:
                written.number_format = number_format
    book.save(path)


@pytest.mark.parametrize(("reason", "answer"), [(reason, a) for reason, answers in DAMAGED.items() for a in answers])
def test_a_damaged_answer_in_a_csv_is_dropped_and_named(table, tmp_path, reason, answer):
    result = table("a.csv", f'question,answer\r\nWhat is the ratio?,"{answer}"\r\nok?,2\r\n')
    assert pairs(tmp_path / "train.parquet") == [("ok?", "2")]
    assert reason in result.output and f"a.csv:2 {answer!r}" in result.output


def test_sound_answers_stay(table, tmp_path):
    rows = [(f"What is ratio {number}?", answer) for number, answer in enumerate(SOUND)]
    rows.append(("When does the train leave?", "3:04"))
    table("a.tsv", "question\tanswer\n" + "".join(f"{question}\t{answer}\n" for question, answer in rows))
    assert pairs(tmp_path / "train.parquet") == rows


def test_a_prompt_that_was_taken_for_a_formula_is_dropped(table, tmp_path):
    assert "formula error (a.csv:2" in table("a.csv", "question,answer\n#NAME?,1\nok?,2\n").output
    assert pairs(tmp_path / "train.parquet") == [("ok?", "2")]


def test_real_dates_can_be_kept(table, tmp_path):
    assert "--trust-answers" in table("a.csv", "question,answer\n哪一天?,1月2日\n").output
    table("a.csv", None, "--trust-answers")
    assert pairs(tmp_path / "train.parquet") == [("哪一天?", "1月2日")]


def test_a_workbook_drops_numbers_whose_meaning_is_lost(table, tmp_path):
    answers = [123456789012345000, (0.5, "0%;[Red]-0%"), (0.25, "# ?/4"), "#DIV/0!", (1250, "#,##0"), ("2-Jan", "@")]
    workbook(tmp_path / "a.xlsx", [["question", "answer"], *([f"q{n}", a] for n, a in enumerate(answers))])
    result = table("a.xlsx", None)
    assert pairs(tmp_path / "train.parquet") == [("q4", "1250"), ("q5", "2-Jan")]
    assert "rounded" in result.output and "2 rows: the cell's number format" in result.output


def test_a_date_or_error_in_another_column_costs_no_row(table, tmp_path):
    rows = [["question", "answer", "added", "check"], ["q", 1, datetime.date(2026, 1, 2), "#N/A"]]
    workbook(tmp_path / "a.xlsx", rows)
    table("a.xlsx", None)
    [row] = read(tmp_path / "train.parquet")
    assert (row["extra_info"]["added"], row["extra_info"]["check"]) == ("2026-01-02", "#N/A")


def share_the_string(path, item):
    """Move the text PLACEHOLDER into the table of shared strings, where Excel keeps text, as the XML `item`."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    inline = 't="inlineStr"><is><t>PLACEHOLDER</t></is>'
    sheet = "xl/worksheets/sheet1.xml"
    if inline in parts[sheet]:
        parts[sheet] = parts[sheet].replace(inline, 't="s"><v>0</v>')
        namespace = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
        parts["xl/sharedStrings.xml"] = f'<sst xmlns="{namespace}"><si>{item}</si></sst>'
        kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
        entry = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
        parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace("</Types>", entry)
    else:
        parts["xl/sharedStrings.xml"] = parts["xl/sharedStrings.xml"].replace("<t>PLACEHOLDER</t>", item)
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)


@pytest.mark.parametrize(
    ("item", "typed"),
    [
        ("<t>one_x000D_\ntwo</t>", "one\ntwo"),
        ("<t>one_x000d__x000a_two_x000D_three</t>", "one\ntwo\nthree"),
        ("<t>one_x0009_two _xD83D__xDE00_</t>", "one\ttwo \U0001f600"),
        ("<t>What is _x005F_x000D_ or a_x1_b?</t>", "What is _x000D_ or a_x1_b?"),
        ('<r><t>one_x000D_\n</t></r><r><rPr><b/></rPr><t>two</t></r><rPh sb="0" eb="1"><t>x</t></rPh>', "one\ntwo"),
    ],
)
def test_a_workbooks_escapes_are_undone(table, tmp_path, item, typed):
    workbook(tmp_path / "a.xlsx", [["question", "answer_x000D_", "note"], ["PLACEHOLDER", "1_x000D_", "a_x000D_\nb"]])
    share_the_string(tmp_path / "a.xlsx", item)
    table("a.xlsx", None)
    assert pairs(tmp_path / "train.parquet") == [(typed, "1")]
    assert read(tmp_path / "train.parquet")[0]["extra_info"]["note"] == "a\nb"
