import shutil
import subprocess
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from tests.assertions import raises_input_error

HEADER = """% A comment, with a ' in it
@RELATION test
@attribute 'the size' REAL
@attribute colour { NA, 'dark, red', "o'k"} % a remark
@attribute class {a,b}

@data
"""
EXPECTED_COLUMNS = {"the size": [1.5, 0, None], "colour": ["dark, red", "NA", "o'k"]}


@pytest.mark.parametrize(
    "rows",
    [
        "1.5,'dark, red',a\n% between\n0,NA,b\n?,\"o'k\",a\n",
        "1.5\t'dark, red'\ta % after\n\n0 NA b\n? , 'o\\'k' , a\n",
        "{0 1.5, 1 'dark, red'}\n\n{2 b}\n{0 ?,1 \"o'k\"}\n",
    ],
)
def test_read_parses_dense_and_sparse_rows(read, rows):
    result = read(HEADER + rows)
    assert result.columns == EXPECTED_COLUMNS
    assert result.targets == list("aba")
    assert result.line_numbers == [8, 10, 11]


def test_read_preserves_line_numbers_across_blocks(read, small_blocks):
    result = read(HEADER + "1, 'dark, red', a\r\n% comment\r\n2,NA,'b'\r\n" * 40)
    assert result.line_numbers == [start + offset for start in range(8, 128, 3) for offset in (0, 2)]
    assert result.columns["colour"] == ["dark, red", "NA"] * 40


def test_read_parses_row_weights(read):
    result = read(HEADER + "1,NA,a,{2.5}\n{0 2}, {3}\n3,NA,b\n")
    assert result.table.weights.tolist() == [2.5, 3, 1]


def test_date_pattern_determines_day_month_order(read):
    text = '@relation r\n@attribute t date "dd/MM/yyyy"\n@attribute s string\n@attribute y {a}\n@data\n'
    result = read(text + "01/02/2024,'x\\ny',a\n")
    assert result.columns == {"t": [datetime(2024, 2, 1)]}
    assert result.table.metadata.to_pydict() == {"s": ["x\ny"]}


@pytest.mark.parametrize(
    ("text", "code", "fields"),
    [
        (
            HEADER + "1,NA,a\n2,NA\n",
            "arff_row_length_mismatch",
            {"line": 9, "value_count": 2, "attribute_count": 3},
        ),
        (HEADER + "{3 1}\n", "invalid_arff_sparse_row", {"line": 8}),
        (
            HEADER.replace("REAL", "relational"),
            "unsupported_arff_type",
            {"line": 3, "column": "the size", "type_name": "relational"},
        ),
        (HEADER.replace("@data", ""), "missing_arff_data_line", {}),
    ],
    ids=["short row", "sparse index out of range", "unsupported type", "missing data line"],
)
def test_read_rejects_malformed_arff(read, text, code, fields):
    with raises_input_error(code, **fields):
        read(text)


def test_weka_examples_match_scipy_reader(read, summarize):
    from scipy.io.arff import loadarff

    paths = sorted(Path("/usr/share/doc/weka/examples").glob("*.arff"))
    if not paths:
        pytest.skip("Weka's examples are not installed")
    for path in paths:
        data_lines = path.read_text().lower().partition("\n@data")[2].splitlines()
        rows = [line for line in data_lines if line.strip() and not line.startswith("%")]
        if path.name.startswith("Reuters"):
            summary = summarize(path)
            assert summary["rows"] == len(rows)
            assert [column["kind"] for column in summary["columns"]] == ["text", "nominal"]
        elif not path.name.startswith("cpu"):
            result = read(path)
            assert len(result.table) == len(rows), path
            if path.stem in ("credit-g", "diabetes", "labor", "vote", "ionosphere", "iris"):
                expected, _ = loadarff(path)
                actual_columns = [*result.columns.values(), result.targets]
                for name, actual in zip(expected.dtype.names, actual_columns, strict=True):
                    if expected[name].dtype.kind == "f":
                        np.testing.assert_array_equal(np.array(actual, float), expected[name])
                    else:
                        expected_levels = [value.decode().strip("'") for value in expected[name]]
                        assert [value or "?" for value in actual] == expected_levels


WEKA_JAR = Path("/usr/share/java/weka.jar")
DATE_CASES = {
    "yy-MM-dd": ("24-01-31", datetime(2024, 1, 31)),
    "ddMMyyyy": ("01022024", datetime(2024, 2, 1)),
    "MM/dd/yy": ("02/01/62", datetime(1962, 2, 1)),
    "yyyy.dd.MM 'at' HH'h'mm": ("2024.01.02 at 13h05", datetime(2024, 2, 1, 13, 5)),
    "EEE, d MMM yyyy hh:mm a Z": ("Thu, 1 Feb 2024 01:30 PM +0100", datetime(2024, 2, 1, 12, 30)),
    "yyyyMMddHHmmss.SSS": ("20240201133000.000", datetime(2024, 2, 1, 13, 30)),
}


def make_date_arff(pattern, date_text):
    return f'@relation r\n@attribute t date "{pattern}"\n@attribute y {{a}}\n@data\n"{date_text}",a\n'


@pytest.mark.parametrize("pattern", DATE_CASES)
def test_date_pattern_applies_to_training_and_sample_files(read, read_sample, pattern):
    date_text, expected = DATE_CASES[pattern]
    training = make_date_arff(pattern, date_text)
    assert read(training).columns == {"t": [expected]}
    assert read_sample(training, f't\n"{date_text}"\n').columns == {"t": [expected]}


@pytest.mark.skipif(not WEKA_JAR.exists() or not shutil.which("javac"), reason="Weka is not installed")
def test_values_and_weights_match_weka_loader(read, write_file, tmp_path):
    header = "".join(f'@attribute t{index} date "{pattern}"\n' for index, pattern in enumerate(DATE_CASES))
    dates = ",".join(f'"{date_text}"' for date_text, _ in DATE_CASES.values())
    rows = "".join(f"{dates},{suffix}\n" for suffix in ("'?',a {2}", "?,b,{3}", "x,a"))
    path = write_file(
        f"@relation r\n{header}@attribute q {{'?',x}}\n@attribute y {{a,b}}\n@data\n{rows}", "t.arff"
    )
    (tmp_path / "Dump.java").write_text(
        "public class Dump { public static void main(String[] names) throws Exception {"
        "var data = new weka.core.Instances(new java.io.FileReader(names[0]));"
        "for (int i = 0; i < data.numInstances(); i++) { for (double x : data.instance(i).toDoubleArray())"
        'System.out.print(x + " "); System.out.println(data.instance(i).weight()); } } }'
    )
    command = [
        "java",
        "-Duser.timezone=UTC",
        "-Duser.language=en",
        "-cp",
        WEKA_JAR,
        tmp_path / "Dump.java",
        path,
    ]
    expected = np.loadtxt(subprocess.check_output(command, text=True).splitlines())
    expected_levels = [None if np.isnan(code) else "?x"[int(code)] for code in expected[:, -3]]
    table = read(path).table
    np.testing.assert_array_equal(table.numbers * 1000, expected[:, :-3])
    assert table.X["q"].to_pylist() == expected_levels
    assert table.weights.tolist() == expected[:, -1].tolist()


def test_read_accepts_quoted_question_mark_level_and_weight_without_comma(read):
    result = read("@relation r\n@attribute q {'?',x}\n@attribute y {a,b}\n@data\n'?',a {2}\n?,b\nx,a{3}\n")
    assert result.columns == {"q": ["?", None, "x"]}
    assert result.table.weights.tolist() == [2, 1, 3]


@pytest.mark.parametrize("keyword_suffix", ["", "s"])
def test_read_parses_keel_ranges_and_roles(read, keyword_suffix):
    header = (
        "@relation r\n"
        "@attribute Class{very low, high}\n"
        "@attribute x real [0.0, 4.5]\n"
        "@attribute n integer[1,9]\n"
        "@attribute unused real [0, 1]\n"
        f"@input{keyword_suffix} x, n\n"
        f"@output{keyword_suffix} Class\n"
        "@data\n"
    )
    result = read(header + "very low, 4.5, 1, 0\nhigh, <null>, 9, 1\n")
    assert result.columns == {"x": [4.5, None], "n": [1, 9]}
    assert result.targets == ["very low", "high"]
