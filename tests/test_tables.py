"""Files in the forms that users save give the same rows as a clean one, or an error that names the cause."""

import bz2
import gzip
import lzma
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from datasets import ClassLabel, Dataset

from hf_robusttrainer.data import text_files
from hf_robusttrainer.data.features import align_projects, read_feature_table

from .file_support import create_reader, read_examples, read_pairs

ROWS = [("Café crashes, twice; why?", "bug"), ('Add a "dark" theme', "None"), ("NA", "bug")]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])
CSV = FRAME.to_csv(index=False, lineterminator="\n")


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        *(FRAME.to_csv(index=False, sep=separator) for separator in ";\t|"),
        *(CSV.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-32")),
        unicodedata.normalize("NFD", CSV),
        f"```csv\n{CSV}```\n",
        CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        CSV.replace("\n", ",,\n,,,\n\n"),
        CSV.replace("text,label", " Text , LABEL"),
        CSV.replace("NA,bug", "NA, Bug. "),
        "Export of 3 rows, all projects\n\n" + CSV + "Total: 3\n",
        "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
        CSV + "text,label\nno label yet,\nunknown,N/A\n",
        FRAME.to_csv(),
    ],
)
def test_delimited_text(content):
    assert read_pairs("rows.csv", content) == ROWS


def test_other_formats():
    FRAME.to_json("rows.jsonl", orient="records", lines=True)
    FRAME.to_json("rows.json", orient="records", indent=2)
    FRAME.to_parquet("rows.parquet")
    with pd.ExcelWriter("rows.xlsx", engine="openpyxl") as writer:
        pd.DataFrame({"Notes": ["see the next sheet"]}).to_excel(writer, sheet_name="About")
        FRAME.to_excel(writer, sheet_name="Data", startrow=2, startcol=1, index=False)
    for name in ("rows.jsonl", "rows.json", "rows.parquet", "rows.xlsx"):
        assert read_pairs(name) == ROWS


def test_workbook_error_cells_are_empty():
    pd.DataFrame([*ROWS, ("#REF!", "bug"), ("slow", "#VALUE!")], columns=FRAME.columns).to_excel("rows.xlsx")
    assert read_pairs("rows.xlsx") == ROWS


def test_dataset_class_ids_become_names():
    data = Dataset.from_dict({"text": [*FRAME["text"], "unlabelled"], "label": [0, 1, 0, -1]})
    Path("corpus").mkdir()
    data.cast_column("label", ClassLabel(names=["bug", "None"])).to_parquet("corpus/train.parquet")
    assert read_pairs("corpus") == ROWS


def test_tab_separated_text_without_quoting():
    assert read_pairs("rows.tsv", 'text\tlabel\n"Save" fails\ta\nfine\tb\n') == [('"Save" fails', "a"), ("fine", "b")]


def test_unmatched_quote_merges_no_rows():
    content = 'text,label\n"Save fails,a\nfine,b\nscreens of 15",a\nslow,b\n'
    expected = [('"Save fails', "a"), ("fine", "b"), ('screens of 15"', "a"), ("slow", "b")]
    assert read_pairs("rows.tsv", content.replace(",", "\t")) == expected
    with pytest.raises(ValueError, match="quote in row 2 runs over 3 lines"):
        read_pairs("rows.csv", content)


@pytest.mark.parametrize("separator", [",", "\t"])
def test_a_quoted_cell_may_hold_several_lines(separator):
    content = 'text,label\n"Hello, all\nit fails",a\nfine,b\n'.replace(",label", f"{separator}label")
    content = content.replace(",a", f"{separator}a").replace(",b", f"{separator}b")
    assert read_pairs("rows.txt", content) == [("Hello, all it fails", "a"), ("fine", "b")]


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files(suffix, module, monkeypatch):
    assert read_pairs(f"rows.csv.{suffix}", module.compress(CSV.encode())) == ROWS
    assert read_pairs(f"rows.json.{suffix}", module.compress(FRAME.to_json(orient="records").encode())) == ROWS
    with pytest.raises(ValueError, match="cannot be decompressed"):
        read_pairs(f"rows.csv.{suffix}", module.compress(CSV.encode())[:-9])
    monkeypatch.setattr(text_files, "MAX_FILE_BYTES", 20)
    with pytest.raises(ValueError, match="larger than"):
        read_pairs(f"rows.json.{suffix}")


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Не удаётся открыть файл после обновления"),  # noqa: RUF001
        ("cp1252", "La fenêtre se ferme après la mise à jour"),
        ("cp932", "保存できません"),
    ],
)
def test_code_page_is_never_guessed(encoding, text):
    with pytest.raises(ValueError, match=r"line 2 holds the byte.*--encoding"):
        read_pairs("rows.csv", f"text,label\n{text},a\n{text},b\n".encode(encoding))
    assert read_pairs("rows.csv", encoding=encoding) == [(text, "a"), (text, "b")]


def test_encoding_option_overrides_the_default():
    assert read_pairs("rows.csv", CSV.encode("cp850"), encoding="cp850") == ROWS
    assert read_pairs("rows.csv", CSV.encode("utf-8-sig"), encoding="utf-8") == ROWS
    with pytest.raises(ValueError, match="--encoding klingon is unknown"):
        read_pairs("rows.csv", encoding="klingon")
    Path("files.csv").write_text("Größe,label\n1,a\n2,b\n", "cp850")
    assert read_feature_table("files.csv", None, None, None, "cp850")["Größe"].tolist() == [1, 2]


def test_the_index_counts_blank_rows():
    Path("rows.csv").write_text("Export\ntext,label\na,x\n,\n\nb,y\n")
    Path("rows.jsonl").write_text('{"text": "a", "label": "x"}\n{}\n \n{"text": "b", "label": "y"}\n')
    pd.DataFrame({"text": ["a", None, None, "b"], "label": ["x", None, None, "y"]}).to_excel("rows.xlsx", index=False)
    for name in ("rows.csv", "rows.jsonl", "rows.xlsx"):
        assert read_examples(name).rows.index.tolist() == [0, 3]


def test_a_comma_in_a_class_name():
    content, expected = 'text,labels\na,"Billing, refunds"\nb,Login\n', [("a", "Billing, refunds"), ("b", "Login")]
    assert read_pairs("rows.csv", content) == expected
    content += 'c,"p1, billing,refunds"\nd,"Login, Billing, refunds"\n'
    assert read_pairs("rows.csv", content, classes=["Billing, refunds", "Login"]) == [
        *expected,
        ("c", "Billing, refunds"),
    ]
    assert read_pairs("rows.csv", 'text,labels\na,bug\nb,idea\nc,"bug, p1"\n') == [("a", "bug"), ("b", "idea")]


def test_typographic_apostrophe_creates_no_class():
    assert read_pairs("rows.csv", "text,label\na,won't fix\nb,bug\nc,won\u2019t fix\n")[2] == ("c", "won't fix")


def test_every_named_class_needs_rows_to_train_on_but_not_to_evaluate_on():
    with pytest.raises(ValueError, match=r"--classes names 'bgu'.*Did you mean 'bug'"):
        read_pairs("rows.csv", CSV + "more,idea\n", classes=["None", "idea", "bgu"])
    reader = create_reader()
    labels = reader.get_evaluation_examples(reader.read_table("rows.csv"), ["question", "bug"]).rows["label"]
    assert labels.cat.codes.tolist() == [1, 1]


def test_numbers_as_labels():
    assert read_pairs("rows.jsonl", '{"text": "a", "label": 10}\n{"text": "b"}\n{"text": "c", "label": 2}') == [
        ("a", "10"),
        ("c", "2"),
    ]


def test_flags_name_the_columns():
    pairs = read_pairs("rows.csv", "Q,A,Kind\nwhy,so,x\nhow,thus,y\n", text_columns=["q", "a"], label_column="kind")
    assert pairs == [("why so", "x"), ("how thus", "y")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("rows.csv", "sentence,label\na,b\n", r"no column 'text'.*--text_columns.*\['sentence', 'label'\]"),
        ("rows.csv", "text,kind\na,b\n", "no column 'label'.*--label_column"),
        ("rows.csv", "text,Label,LABEL\na,b,c\n", "Several columns"),
        ("rows.csv", "text,label\na, b,c\n", "row 2 has 3 cells"),
        ("rows.csv", 'text,label\na,b\n"c,d\ne,f\n', "quote in row 3"),
        ("rows.csv", "text,label\na,b\nc,b\n", "training needs two"),
        ("rows.csv", "text,label\n" + "".join(f"a,{n}\n" for n in range(50)), "50 different values"),
        ("rows.csv", "", "no rows"),
        ("rows.csv", "text,label\n,a\n,b\n", "No row has a text.*--text_columns"),
        ("rows.csv", "text,label\nfenêtre fermée,a\n".encode() + b"5 \x80,b\n", "line 3 holds the byte 0x80"),
        ("rows.tsv", 'text\tlabel\n"two\nlines"\ta\n"Save" fails\tb\n', "quote in row 3"),
        ("rows.csv.zip", "PK", "Unpack it"),
        ("rows.jsonl", '{"text": "a"}\n{"text": ', "not valid JSON.*line 2"),
        ("rows.xlsx", "text,label", "not an .xlsx workbook"),
    ],
)
def test_errors_name_the_cause(name, content, message):
    with pytest.raises(ValueError, match=message):
        read_pairs(name, content)


def test_a_file_past_the_size_limit_is_refused_unread():
    with Path("huge.csv").open("wb") as file:
        file.truncate(text_files.MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="larger than 2 GiB"):
        read_pairs("huge.csv")


def test_feature_tables():
    Path("files.csv").write_text(
        "File;Size;Ratio;Project;Buggy\na.c;10;0,5;x;TRUE\nb.c;;1,25;x;false\nc.c;NA;2;y;True\n"
    )
    with pytest.raises(ValueError, match=r"column 'File' is not numeric.*'a.c'.*--ignore_columns"):
        read_feature_table("files.csv", "buggy", None, None)
    files = read_feature_table("files.csv", "buggy", None, ["file"])
    np.testing.assert_array_equal(files.select_dtypes("number"), [[10, 0.5], [np.nan, 1.25], [np.nan, 2]])
    assert files["label"].cat.codes.tolist() == [1, 0, 1] and files["project"].tolist() == ["x", "x", "y"]


@pytest.mark.parametrize("cells", ["1.200;\N{MINUS SIGN}0,25", "1,200;-0.25", "1\N{NO-BREAK SPACE}200;-0,25"])
def test_table_decimal_mark_disambiguates_grouped_numbers(cells):
    Path("files.csv").write_text(f"size;ratio;label\n{cells};a\n3;4;b\n", encoding="utf-8")
    assert read_feature_table("files.csv", None, None, None).iloc[0].tolist() == [1200, -0.25, "a"]


def test_aligned_projects_share_one_scale():
    sizes = pd.DataFrame({"size": np.expm1([1, 2, 3, 11, 13, 15.0]), "constant": 4.0})
    aligned = align_projects(sizes, pd.Series(list("aaabbb")))
    np.testing.assert_allclose(aligned[:3], aligned[3:])
    assert aligned["size"][:3].is_monotonic_increasing and aligned["constant"].tolist() == pytest.approx([4] * 6)
