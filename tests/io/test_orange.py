import json

import pytest

from tests.assertions import assert_diagnostic, assert_notice, raises_input_error

ROWS = "1\tu\ta\n2\tv\tb\n3\tu\ta\n"


def make_header(types, flags):
    return f"x\tz\ty\n{types}\n{flags}\n"


@pytest.mark.parametrize(
    ("flags", "role"),
    [
        ("", "feature"),
        ("unit=cm -ordered", "feature"),
        ("meta", "meta"),
        ("w", "weight"),
        ("skip", "ignored"),
        ("meta ignore", "ignored"),
        ("weight m", "meta"),
        ("class weight", "weight"),
    ],
)
def test_flags_set_column_role(read, flags, role):
    result = read(make_header("c\td\td", f"{flags}\t\tclass") + ROWS)
    assert result.roles == {"x": role, "z": "feature", "y": "class"}


@pytest.mark.parametrize(
    "header_lines",
    [
        "c\td\td\n",
        "c\td\td\n\t\tc",
        "\t\t\n\t\tclass",
        "n\tu v\ta b\n\t\tmulticlass",
        "Continuous\tcategorical\tdiscrete\n\n\t\tclass",
        "\nc\td\td\n\t\tclass",
        '| a "comment\nc\td\td\n\t\tclass\n| another',
    ],
)
def test_read_accepts_header_variants(read, header_lines):
    result = read(f"x\tz\ty\n{header_lines}\n{ROWS}")
    assert result.columns == {"x": [1, 2, 3], "z": ["u", "v", "u"]}
    assert result.line_numbers[0] == header_lines.count("\n") + 3


def test_comma_separated_file_supports_weight_flag(read):
    text = make_header("c\td\td", "weight\t\tclass") + ROWS
    result = read(text.replace("\t", ","))
    assert result.table.weights.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("weight", "code", "fields"),
    [("-1", "row_weight_out_of_range", {"weight": -1}), ("?", "missing_row_weight", {})],
    ids=["negative", "missing"],
)
def test_invalid_weight_error_reports_location(read, weight, code, fields):
    with raises_input_error(code, line=7, column="x", **fields):
        read(make_header("c\td\td", "weight\t\tclass") + ROWS + f"{weight}\tu\ta\n")


def test_string_and_ignore_types_set_column_roles(read):
    result = read(make_header("ignore\tstring\td", "\t\tclass") + ROWS)
    assert result.roles == {"x": "ignored", "z": "meta", "y": "class"}
    assert result.table.metadata.to_pydict() == {"z": ["u", "v", "u"]}


@pytest.mark.parametrize(
    ("types", "flags", "code", "fields"),
    [
        (
            "continous\td\td",
            "\t\tclass",
            "unknown_orange_type",
            {"line": 2, "column": "x", "type_name": "continous"},
        ),
        ("c\td\td", "\t\tclas", "unknown_orange_flag", {"line": 3, "column": "y", "flag": "clas"}),
        (
            "continuous\tdiscrete\tdiscrete",
            "0\tu\ta",
            "unknown_orange_flag",
            {"line": 3, "column": "x", "flag": "0"},
        ),
    ],
    ids=["misspelled type", "misspelled flag", "missing flag line"],
)
def test_read_rejects_unknown_type_or_flag(read, types, flags, code, fields):
    with raises_input_error(code, **fields):
        read(make_header(types, flags) + ROWS)


@pytest.mark.parametrize(
    "rows",
    [
        ["c\tt\tc", "c\tc\tc", "t\tc\tt"],
        ["s\tn\tt", "m\tw\ts", "s\tw\tt"],
        ["New York\tAnn Lee\tvery good", "", "Rome\tAnn Lee\tbad", "Rome\tBo\tbad"],
        ["text\tu\tfirst", "time\tu\tclass", "text\tv\tfirst"],
    ],
)
def test_data_rows_resembling_header_are_not_skipped(read, rows):
    assert len(read("\n".join(["x\tz\ty", *rows])).table) == 3


def test_declared_levels_are_parsed_and_undeclared_levels_emit_notice(read):
    rows = "1\tNA\ta\n2\tnew\\ york\tb\n3\t*\ta\n4\tRome\ta\n"
    result = read(make_header("c\tNA new\\ york\td", "\t\tclass") + rows)
    assert result.columns["z"] == ["NA", "new york", None, "Rome"]
    notice = assert_notice(result.notices, "undeclared_levels", column_names=["z"])
    (column_item,) = notice.fields["columns"].fields["items"]
    assert_diagnostic(column_item.fields["detail"], "levels", levels=["Rome"])


def test_name_prefixes_set_column_kinds_and_roles(read):
    result = read("D#x\tiC#skip\tmS#z\tC#\tDc#y\n1\t0\tu\t5\t1\n2\t0\tv\t6\t2\n")
    assert result.columns == {"x": ["1", "2"], "C#": [5, 6]}
    assert result.roles == {"x": "feature", "skip": "ignored", "z": "meta", "C#": "feature", "y": "class"}


def test_multiple_class_columns_require_target_option(read):
    text = make_header("c\td\td", "\tclass\tclass") + ROWS
    with raises_input_error("multiple_targets", column_names=["z", "y"]) as exception_info:
        read(text)
    assert "`target`" in str(exception_info.value)
    assert read(text, target="z").roles == {"x": "feature", "z": "class", "y": "meta"}


def test_numbers_in_time_column_are_seconds(read):
    result = read(make_header("time\td\td", "\t\tclass") + ROWS)
    assert result.table.numbers[:, 0].tolist() == [1, 2, 3]


# Orange parses these files incorrectly or by different rules, so they are tested separately.
EXCLUDED_FILES = {"o2_bridges.mt1.tab", "o2_tab-basket.tab", "o3_invalid_characters.tab"}
# The expected counts of missing values and levels, by file and column, where they differ from Orange's.
COUNT_OVERRIDES = {
    ("o2_breast-cancer.tab", "tumor-size"): {"missing": 0, "levels": 11},
    ("o2_breast-cancer.tab", "inv-nodes"): {"missing": 0, "levels": 7},
    ("o3_test1.tab", "e"): {"missing": 0, "levels": 3},
    ("o2_undefineds.tab", "a"): {"missing": 4, "levels": 7},
    ("o2_undefineds.tab", "b"): {"missing": 4, "levels": 7},
    ("o2_undefineds.tab", "c"): {"missing": 3, "levels": 7},
}
KIND_BY_ORANGE_TYPE = {"continuous": "numeric", "discrete": "nominal", "string": "text", "time": "time"}


def test_public_files_match_orange_reader(outside_data, summarize):
    expected_summaries = json.loads((outside_data / "orange/as-orange-reads.json").read_text())
    for file_name in expected_summaries.keys() - EXCLUDED_FILES:
        expected_summary = expected_summaries[file_name]
        summary = summarize(outside_data / "orange" / file_name)
        columns = {column["name"]: column for column in summary["columns"] if column["role"] != "ignored"}
        assert summary["rows"] == expected_summary["rows"], file_name
        assert set(columns) == {column["name"] for column in expected_summary["columns"]}, file_name
        for expected in expected_summary["columns"]:
            actual = columns[expected["name"]]
            column_key = (file_name, expected["name"])
            # The summary is JSON, so its notices are strings.
            inference_text = f"Using {actual['name']!r} as the target"
            is_inferred_target = any(inference_text in notice for notice in summary["notices"])
            is_row_counter = column_key == ("budimir_day.tab", "instant")
            if is_row_counter:
                assert actual["role"] == "meta"
            declared_role = "feature" if is_inferred_target or is_row_counter else actual["role"]
            assert declared_role == expected["role"], column_key
            if column_key in COUNT_OVERRIDES:
                actual_counts = {"missing": actual["missing"], "levels": len(actual["levels"])}
                assert actual_counts == COUNT_OVERRIDES[column_key], column_key
            elif column_key == ("o3_data-csv-types.tab", "discrete1"):
                assert actual["kind"] == "numeric"
                assert actual["mean"] == 0.6
            else:
                assert actual["kind"] == KIND_BY_ORANGE_TYPE[expected["kind"]], column_key
                assert actual["missing"] == expected["missing"], column_key
                assert set(actual.get("levels", ())) == set(expected.get("levels_observed", ())), column_key
                if expected.get("mean") is not None:
                    assert actual["mean"] == pytest.approx(expected["mean"], rel=1e-9), column_key


def test_read_handles_public_files_that_orange_misparses(outside_data, read, summarize):
    bridges = read(outside_data / "orange/o2_bridges.mt1.tab", target="TYPE")
    assert len(bridges.table) == 108
    assert list(bridges.columns) == ["RIVER", "ERECTED", "PURPOSE", "LENGTH", "LANES", "CLEAR-G"]
    basket = read(outside_data / "orange/o2_tab-basket.tab")
    assert basket.roles == {"K": "feature", "Ca": "meta", "b": "meta", "Ba": "ignored", "y": "class"}
    assert basket.columns == {"K": [0.06, 0.48, 0.39, 0.57]}
    with raises_input_error("undecodable_text") as exception_info:
        summarize(outside_data / "orange/o3_invalid_characters.tab")
    assert "`encoding" in str(exception_info.value)
    summary = summarize(outside_data / "orange/o3_invalid_characters.tab", encoding="latin-1")
    assert summary["rows"] == 1
    assert summary["columns"][1]["mean"] == 12.12


def test_level_list_resembling_grouped_number_is_parsed_as_levels(read):
    result = read("y\tdose\na b\t50 100 200\nclass\t\na\t50\nb\t100\na\t200\n")
    assert result.columns == {"dose": ["50", "100", "200"]}
    assert result.targets == list("aba")


def test_pipe_at_line_start_inside_quoted_value_is_not_comment(read):
    content = 'x\ty\nc\td\n\tclass\n| a comment\n1\t"a\n|b\nc"\n2\t"a\n|b\nc"\n'
    assert read(content).targets == ["a\n|b\nc"] * 2
