import tracemalloc
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest

from icl_cp.tables.columns import Dataset, Reading


def load(path, content=None, **choices):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Dataset(path, Reading("price", **choices))


def csv(table, **options):
    return table.to_csv(index=False, **options)


def spelled(table, column, form):
    return table.assign(**{column: table[column].map(form.format, na_action="ignore")})


FORMS = {
    "semicolons and decimal commas": lambda t: csv(t, sep=";", decimal=","),
    "quoted decimal commas": lambda t: csv(t, decimal=","),
    "tabs": lambda t: csv(t, sep="\t"),
    "byte-order mark and CRLF": lambda t: "\ufeff" + csv(t, lineterminator="\r\n"),
    "blank rows": lambda t: csv(t).replace("\n", "\n\n  \n,,,\n"),
    "NA": lambda t: csv(t, na_rep="NA"),
    "question marks": lambda t: csv(t, na_rep="?"),
    "punctuation": lambda t: csv(t.fillna({"district": ""}), na_rep="–").replace("–", "***", 1),
    "footnotes": lambda t: csv(t) + ",,\nSource: own survey,,\n,Areas are rounded,\n",
    "footnotes with no blank line": lambda t: csv(t) + "Notes\n1. Prices are net, in euros\n",
    "spaces": lambda t: csv(t).replace(",", " , "),
    "capitals": lambda t: csv(t).upper(),
    "column order": lambda t: csv(t.iloc[:, ::-1]),
    "title": lambda t: 'Price\n"Exported" today,by me\n\n' + csv(t),
    "separator line": lambda t: "sep=;\n" + csv(t, sep=";"),
    "trailing separator": lambda t: csv(t).replace("\n", ",\n"),
    "saved index": lambda t: t.to_csv(),
    "separate accents": lambda t: unicodedata.normalize("NFD", csv(t)),
    "thousands": lambda t: csv(spelled(t, "price", "{:,.2f}")),
    "exponents": lambda t: csv(spelled(t, "price", "{:.8e}")),
    "currency": lambda t: csv(spelled(t, "price", "${:,.2f}")).replace("$-", "-$"),
    "day first": lambda t: csv(spelled(t, "sold", "{:%d/%m/%Y}")),
    "month first": lambda t: csv(spelled(t, "sold", "{:%m/%d/%y}")),
    "dotted dates": lambda t: csv(spelled(t, "sold", "{:%d.%m.%Y}")),
    "year and slashes": lambda t: csv(spelled(t, "sold", "{:%Y/%m/%d}")),
    "month names": lambda t: csv(spelled(t, "sold", "{:%b %d, %Y}")),
    "short month names": lambda t: csv(spelled(t, "sold", "{:%d-%b-%y}")),
    "timestamps": lambda t: csv(spelled(t, "sold", "{:%Y-%m-%d}T02:00:00+02:00")),
    "twelve-hour clock": lambda t: csv(spelled(t, "sold", "{:%m/%d/%Y} 12:00 AM")),
    "xlsx": lambda t, path: t.to_excel(path, index=False, startrow=2, startcol=1),
    "parquet": lambda t, path: t.to_parquet(path),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_clean_values(form, houses, tmp_path):
    clean = load(tmp_path / "clean.csv", csv(houses))
    if form in ("xlsx", "parquet"):
        FORMS[form](houses, path := tmp_path / f"saved.{form}")
    else:
        (path := tmp_path / "saved.csv").write_bytes(FORMS[form](houses).encode())
    saved = load(path)
    np.testing.assert_array_equal(saved.y, houses.price)
    np.testing.assert_array_equal(saved.train.features.rename(columns=str.lower).area, houses.area)
    for rows in (saved.train, clean.read_new(path)):
        features = rows.features.rename(columns=str.lower)
        pd.testing.assert_frame_equal(features, clean.train.features, check_like=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("x,price\n", "a header but no rows"),
        ('18.0  8  307.0\t"malibu"\n15.0  8  350.0\t"skylark"\n', "no header: line 1"),
        ("x price\n1 2\n", "separated by commas"),
        ("x;prices\n1;2\n", "Did you mean 'prices'"),
        ("x,x,price\n1,2,3\n", "2 columns named 'x'"),
        ("id,price\n1,2\n", "no column to predict"),
        ("x,price\n1,\n", "no value in column 'price'"),
        ('x,note,price\n1,"a\nb",2\n\n2,c,3\nten,d,4\n', "line 6, column 'x': 'ten' is not a num"),
        ("x,price\n1,2\n2,3\n1e999,4\n", "line 4, column 'x'"),
        ("x,price\n1,cheap\n2,5\n", "line 2, column 'price'"),
        ("x,price\n1 kg,2\n2 kg,3\n500 g,4\n", "'500 g' is not a number in 'kg'"),
        ("x,price\n1 m,2\n2 m,3\n5 mm,4\n", "'5 mm' is not a number in 'm'"),
        ("x,price\n1m,2\n2m,3\n1m80,4\n", "'1m80' is not a number in 'm'"),
        ("x,price\n5%,2\n7%,3\n0.06,4\n", "'0.06' is not a number in '%'"),
        ("x;price\n1.5;2,5\n2.5;3,5\n3;4,5\n", "'1.5' is not a number with a decimal comma"),
        ("x;price\n1.234;2\n", "'1.234' could be a fraction or thousands.*--decimal"),
        ('x,price\n"1,234",2\n', "--decimal"),
        ("x,price\n01/02/2024,2\n", "'01/02/2024' could have the day or the month first"),
        ("x,price\n2024-01-31,2\n2024-02-31,3\n", "line 3.*is not a date"),
        ("x,price\n13/01/2024,2\n01/14/2024,3\n", "line 3.*is not a date"),
        ("x,y,price\n1,2,3\n1,2\n", "line 3 has 2 cells, but the header has 3"),
        ("x,price\n1,2\n1,2,5\n", "line 3 has 3 cells"),
        ('x,price\n1,2\n"1,2\n3,4\n', "line 3: check the quotes"),
        ("x,price\na,1\nb,2\nTotal,3\n", "line 4.*row of totals"),
        ("x,price\nZürich,2\n".encode("cp1252"), "--encoding cp1252"),
        ("x,price\n$5.4M,2\n$7M,3\n$540K,4\n", "line 4.*'\\$540K'.*the units differ"),
        ("x,price\n$5,2\n$7M,3\n$540K,4\n$2B,5\n", "the units differ"),
        ("x,y,price\n1,2,3\nSee below\n1,2,3\n", "line 3 has 1 cells"),
        ("," * 16_384 + "price\n", "16,385 columns, and the limit is 16,384"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_faulty_file_gets_its_cause(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "table.csv", text)


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_text_under_a_binary_suffix_is_refused(suffix, tmp_path):
    with pytest.raises(ValueError, match="is not a readable"):
        load(tmp_path / f"table.{suffix}", "x,price\n1,2\n")


@pytest.mark.parametrize(
    ("cell", "choices", "value"),
    [
        ("1.234", {"decimal": "."}, 1.234),
        ("1.234", {"decimal": ","}, 1234),
        ("01/02/2024", {"day_first": True}, 45323),
        ("01/02/2024", {"day_first": False}, 45293),
        ("12,5 m²", {}, 12.5),
        ("8001", {"text": ["X"]}, "8001"),
        ("é", {"encoding": "utf-16"}, "é"),
    ],
)
def test_an_option_settles_a_doubt(cell, choices, value, tmp_path):
    text = f"x;price\n{cell};2\n".encode(choices.get("encoding", "utf-8"))
    assert load(tmp_path / "table.csv", text, **choices).train.features.x.tolist() == [value]


def test_new_rows_follow_the_training_file_where_they_are_ambiguous(tmp_path):
    dataset = load(tmp_path / "train.csv", "day;x;price\n31/01/2024;1,5;2\n")
    (tmp_path / "new.csv").write_text("day;x\n01/02/2024;1.234\n")
    assert dataset.read_new(tmp_path / "new.csv").features.to_numpy().tolist() == [[45323, 1234]]


def test_the_sheet_with_the_columns_is_read(houses, tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"Price": ["See the next sheet"]}).to_excel(book, sheet_name="A", index=False)
        houses.to_excel(book, sheet_name="Sales", index=False)
    dataset = load(tmp_path / "book.xlsx")
    assert dataset.y.tolist() == houses.price.tolist()
    assert "'Sales'" in dataset.train.table.notes[0]


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_numbers_saved_as_text_beside_typed_ones(suffix, tmp_path):
    table, path = (
        pd.DataFrame({"x": ["2,500", "3"], "price": [1.25, 2.125]}),
        tmp_path / f"t.{suffix}",
    )
    table.to_excel(path, index=False) if suffix == "xlsx" else table.to_parquet(path)
    with pytest.raises(ValueError, match="--decimal"):
        load(path)
    dataset = load(path, decimal=",")
    assert (dataset.train.features.x.tolist(), dataset.y.tolist()) == ([2.5, 3], [1.25, 2.125])


def test_a_new_row_may_be_called_average(tmp_path):
    dataset = load(tmp_path / "train.csv", "\ufeffprice,x\n1,Good\n2,Poor\n", encoding="UTF8")
    (tmp_path / "new.csv").write_text("x\nGood\nPoor\nAverage\n")
    assert len(dataset.read_new(tmp_path / "new.csv").features) == 3


@pytest.mark.parametrize(
    "cells",
    [
        ["2010FAIL", "2011PASS", "2012FAIL"],
        ["18.00.00", "09.30.00", "10.11.12"],
        ["*", "**", "***"],
        ["+", "-", "+"],
        ["-", "-", "-", "-", "2 kg", "3 kg", "some"],
        ["12E", "14E", "aisle"],
        ["a" * 150_000, "b", "c"],
    ],
    ids=["codes", "times of day", "stars", "signs", "mostly dashes", "seats", "a long cell"],
)
def test_these_are_text(cells, tmp_path):
    dataset = load(tmp_path / "t.csv", csv(pd.DataFrame({"x": cells, "price": 1})))
    assert dataset.train.features.x.tolist() == [cell.lower() for cell in cells]


def test_skipped_notes_and_punctuation_are_reported(tmp_path):
    dataset = load(tmp_path / "t.csv", "x,price\n1,2\n-,3\n***,4\n-,5\n2,--\n\nSource: me,\n")
    skipped, gaps = dataset.train.table.notes
    assert "notes under the table, from line 8" in skipped
    assert "4 gaps written as punctuation: '-', '***', '--'" in gaps
    assert (dataset.y.tolist(), dataset.unlabelled) == ([2, 3, 4, 5], 1)


def test_data_is_not_taken_for_a_footnote(tmp_path):
    dataset = load(tmp_path / "train.csv", "x,city,price\n1,Rome,2\n")
    (new := tmp_path / "new.csv").write_text("x,city\n1,Rome\n,New York\n\nSource: me\n")
    assert dataset.read_new(new).features.city.tolist() == ["rome", "new york"]
    new.write_text("x\n1\nnot known\n3\n")
    with pytest.raises(ValueError, match=r"line 3.*--missing"):
        load(tmp_path / "train.csv", exclude=["city"]).read_new(new)


def test_a_far_formatted_cell_costs_no_memory(houses, tmp_path):
    houses.to_excel(path := tmp_path / "book.xlsx", index=False)
    book = openpyxl.load_workbook(path)
    book.active["XFD100000"].number_format = "0.00"
    book.save(path)
    tracemalloc.start()
    try:
        assert load(path).y.tolist() == houses.price.tolist()
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


def test_parquet_numbers_are_taken_as_stored(tmp_path):
    x = np.float32([0.1, -999.9, 1.234])
    pd.DataFrame({"x": x, "price": 1}).to_parquet(path := tmp_path / "t.parquet")
    found = load(path, missing=["-999.9"]).train.features.x
    np.testing.assert_array_equal(found, np.array([x[0], np.nan, x[2]], float))


def test_ten_thousand_columns_are_read(tmp_path):
    x = np.arange(20_000.0).reshape(2, -1)
    table = pd.DataFrame(x, columns=[f"{j:04} nm" for j in range(10_000)])
    pd.concat([table, pd.Series([1, 2], name="price")], axis=1).to_parquet(tmp_path / "t.parquet")
    np.testing.assert_array_equal(load(tmp_path / "t.parquet").train.features, x)
