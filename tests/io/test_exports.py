"""Reading of files that were exported by other programs or edited manually."""

import re
import shlex

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file, load_svmlight_files

from tests.assertions import assert_diagnostic, assert_notice, get_column_detail, raises_input_error
from voisin import KNNClassifier, Notice, read_table

HEADER = "length,width,kind\n"
ROWS = [f"{index * 0.7:.1f},{index % 5}.5,{'oak' if index % 2 else 'elm'}\n" for index in range(24)]
BODY = "".join(ROWS)


def assert_same_rows(actual, expected):
    assert actual.columns == expected.columns
    assert actual.targets == expected.targets


def get_notices(warning_records):
    return [record.message for record in warning_records if isinstance(record.message, Notice)]


def assert_outlier_notice(notices, expected_values):
    """Assert that `notices` report `expected_values` as the outliers of one column, each in one row."""
    notice = assert_notice(notices, "outliers")
    (column_name,) = notice.fields["column_names"]
    detail = get_column_detail(notice, column_name)
    assert_diagnostic(detail, "outlier_values", values=expected_values, row_count=len(expected_values))


@pytest.mark.parametrize(
    ("content", "code", "fields"),
    [
        (
            HEADER
            + "How long?,How wide?,Which?\n"
            + '"{""ImportId"":""Q1""}",' * 2
            + '"{""ImportId"":""Q3""}"\n'
            + BODY,
            "qualtrics_rows_skipped",
            {},
        ),
        (
            "North\n"
            + HEADER
            + "".join(ROWS[:9])
            + "\nSouth,,\n(plots 10 to 24)\n\n"
            + HEADER
            + "".join(ROWS[9:]),
            "repeated_header_skipped",
            {"title_count": 2},
        ),
        (
            HEADER + "".join(ROWS[:9]) + "Length, Width, Kind\n" + "".join(ROWS[9:]),
            "repeated_header_skipped",
            {},
        ),
        (HEADER + "".join(ROWS[:9]) + "# second day\n" + "".join(ROWS[9:]), "comments_skipped", {}),
    ],
    ids=["qualtrics", "sections", "reformatted header", "comment"],
)
def test_non_data_rows_are_skipped_with_notice(read, content, code, fields):
    result = read(content)
    assert_same_rows(result, read(HEADER + BODY))
    assert_notice(result.notices, code, **fields)


@pytest.mark.parametrize(
    "comments", ["# Export\n# length, width, kind\n#\n", "Plot survey\n\n", "% made by hand,,\n"]
)
def test_leading_comments_are_skipped_in_headerless_file(read, comments):
    assert_same_rows(read(comments + BODY, no_header=True), read(BODY, no_header=True))


def test_values_with_hash_prefix_are_not_comments(read):
    result = read("#ff0000,1,a\n#00ff00,2,b\n#ff0000,3,a\n", no_header=True)
    assert result.line_numbers == [1, 2, 3]


@pytest.mark.parametrize("titles", ["", ";;; Mode: Lisp\n;;; edited\n\n"])
def test_unnamed_first_column_is_read(read, titles):
    rows = "".join(f"{'oak' if index % 2 else 'elm'},{index}.5,{index % 7}.25\n" for index in range(24))
    result = read(titles + "LENGTH,WIDTH\n" + rows)
    assert result.roles == {"column 1": "class", "LENGTH": "feature", "WIDTH": "feature"}
    assert result.targets[:2] == ["elm", "oak"]
    assert result.columns["LENGTH"][:2] == [0.5, 1.5]


def test_unquoted_decimal_commas_are_not_parsed_as_unnamed_column(read):
    with raises_input_error("row_length_mismatch", line=2, value_count=3):
        read("length,kind\n1,5,a\n1,7,b\n2,5,a\n")


def test_mostly_empty_unnamed_columns_are_excluded_from_features_and_imputation(
    read, run_command, write_file
):
    lines = [
        row.replace("\n", ",7.5,total\n" if index in (2, 9) else ",,\n") for index, row in enumerate(ROWS)
    ]
    content = HEADER.replace("\n", ",,\n") + "".join(lines)
    result = read(content)
    assert_same_rows(result, read(HEADER + BODY))
    notice = assert_notice(result.notices, "mostly_empty_unnamed_column")
    assert_diagnostic(
        get_column_detail(notice, "column 4"), "line_numbers", line_numbers=[4, 11], unlisted_count=0
    )
    imputation_result = run_command("impute", "--training", write_file(content))
    assert imputation_result.stdout == content.replace(",", "\t")


@pytest.mark.parametrize("outliers", [[530, 1208], [-900, 700, 800, 5000]])
@pytest.mark.parametrize("row_count", [40, 20_000])
def test_multiple_outliers_emit_notice(read, make_column_text, outliers, row_count):
    values = np.random.default_rng(0).normal(10, 1, row_count).round(2)
    values[3 : 3 + len(outliers)] = outliers
    assert_outlier_notice(read(make_column_text(values)).notices, outliers)

    X = values[:, None]
    y = np.arange(row_count) % 2
    with pytest.warns(Notice) as records:
        KNNClassifier(tune=True).fit(X[:400], y[:400])
    notice = assert_notice(get_notices(records), "robust_scaling_selected")
    assert "`scale='robust'`" in str(notice)

    with pytest.warns(Notice) as records:
        KNNClassifier().fit(X, y)
    assert_outlier_notice(get_notices(records), outliers)


@pytest.mark.parametrize(
    ("content", "fields"),
    [
        ("".join(f'"{line.strip()}"\n' for line in [HEADER, *ROWS]), {"line": 1, "is_every_line": True}),
        (
            HEADER + "".join(ROWS[:5]) + '"1.5,2.5,""red oak"""\n' + "".join(ROWS[5:]),
            {"line": 7, "is_every_line": False},
        ),
    ],
    ids=["all", "one"],
)
def test_read_rejects_fully_quoted_lines(read, content, fields):
    with raises_input_error("quoted_line", **fields):
        read(content)


def test_suggested_missing_option_includes_default_markers(run_command, read, write_file):
    content = HEADER + BODY + "pending,1.5,oak\n2.5,NA,NA\n"
    stderr = run_command("inspect", write_file(content), exit_code=2).stderr
    suggested_option = re.search(r"set (--missing \S+)", stderr)[1]
    result = read(content, missing=shlex.split(suggested_option)[1])
    assert result.table.labels == ("elm", "oak")
    assert result.columns["width"][-1] is None


def test_default_marker_omitted_from_missing_option_emits_notice(read):
    result = read(HEADER + BODY + "pending,1.5,NA\n", missing="pending")
    notice = assert_notice(result.notices, "default_marker_read_as_level", column_names=["kind"])
    assert_diagnostic(get_column_detail(notice, "kind"), "markers", markers=["NA"])


@pytest.mark.parametrize("command", [["knn", "--sample", "t.csv"], ["evaluate", "knn"]])
@pytest.mark.parametrize("decimal", [",", "."])
def test_csv_output_preserves_separator_and_decimal_mark(
    run_command, tmp_path, monkeypatch, command, decimal
):
    monkeypatch.chdir(tmp_path)
    content = (HEADER + BODY).replace(",", ";").replace(".", decimal)
    (tmp_path / "t.csv").write_text(content)
    run_command(*command, "--training", "t.csv", "--probabilities", "--output", "o.csv")
    output_lines = (tmp_path / "o.csv").read_text().splitlines()
    for output_line, input_line in zip(output_lines, content.splitlines(), strict=True):
        assert output_line.startswith(f"{input_line};")
    probabilities = pd.read_csv("o.csv", sep=";", decimal=decimal).filter(like="p(")
    assert_allclose(probabilities.sum(axis=1), 1)
    run_command("impute", "--training", "t.csv", "--output", "filled.csv")
    assert (tmp_path / "filled.csv").read_text() == content


@pytest.mark.parametrize("duplicate_indices", [[0], list(range(200))], ids=["one", "all"])
def test_model_file_omits_nearly_unique_text_column(run_command, write_file, tmp_path, duplicate_indices):
    row_indices = [*range(200), *duplicate_indices]
    rows = [f"user{index}@example.org,{index * 7 % 31}.5,{'ab'[index % 2]}\n" for index in row_indices]
    training = write_file("mail,x,y\n" + "".join(rows))
    model_path = tmp_path / "m.voisin"
    run_command("fit", "knn", "--training", training, "--model", model_path)
    assert b"example.org" not in model_path.read_bytes()


def test_explicit_target_with_many_distinct_numbers_is_regression_target(read):
    def make_csv(targets):
        return "x,y\n" + "".join(f"{index % 9},{target}\n" for index, target in enumerate(targets))

    assert read(make_csv(range(100_000, 400_000, 500)), target="y").table.is_regression
    with raises_input_error("ambiguous_target_kind", distinct_count=26, value_type="numbers"):
        read(make_csv([*range(1, 27)] * 5), target="y")


@pytest.mark.parametrize("sample", ["r9\t8.5\t0.5\t?\n", "r9\t8.5\t0.5\n", "8.5\t0.5\n"])
def test_headerless_sample_matches_orange_columns_by_position(run_command, write_file, sample):
    training = write_file(
        "name\ta\tb\ty\ns\tc\tc\td\nmeta\t\t\tclass\nr1\t1\t9\tlow\nr2\t9\t1\thigh\n", "t.tab"
    )
    command = ["knn", "--training", training, "--no-header", "--k", 1]
    result = run_command(*command, "--sample", write_file(sample, "s.tsv"))
    assert result.stdout.endswith("\thigh\n")
    result = run_command(*command, "--sample", write_file("8.5\n", "s.tsv"), exit_code=2)
    assert_diagnostic(result.error, "headerless_column_count_mismatch", column_count=1)
    assert "--no-header" not in result.stderr


@pytest.mark.parametrize("second_account", [24155550199, None])
def test_workbook_integers_preserve_all_digits(run_command, write_file, tmp_path, second_account):
    workbook = openpyxl.Workbook()
    for row in (["account", "x"], [14155550123, 5], [second_account, 5], [123456789012345, 5]):
        workbook.active.append(row)
    workbook.save(tmp_path / "s.xlsx")
    training = write_file("account,x,y\n" + "14155550123,5,mine\n1,5,other\n1,5,other\n")
    options = ["--sample", tmp_path / "s.xlsx", "--nominal", "account", "--k", 1]
    lines = run_command("knn", "--training", training, *options).stdout.splitlines()
    assert lines[1] == "14155550123\t5\tmine"
    assert lines[3].startswith("123456789012345\t")


@pytest.mark.parametrize("ordered", [False, True])
def test_interval_levels_are_independent_of_missing_values(ordered):
    def create_frame(ages):
        bands = pd.cut(pd.Series(ages), [0, 18, 65, 99])
        return pd.DataFrame({"band": bands if ordered else bands.cat.as_unordered()})

    for training_ages, sample_ages in (([5, 30, 70], [5, 70, np.nan]), ([5, 30, 70, np.nan], [5, 70])):
        model = KNNClassifier(1).fit(create_frame(training_ages), range(len(training_ages)))
        assert model.predict(create_frame(sample_ages))[:2].tolist() == [0, 2]


def make_ordinal_frame(categories):
    sizes = pd.Categorical.from_codes([2, 0, 1, 0, 2, 1], categories, ordered=True)
    return pd.DataFrame({"size": sizes, "y": [*"abbaab"]})


def test_dask_frame_from_parquet_preserves_ordinal_kind(tmp_path):
    frame = make_ordinal_frame(["small", "medium", "large"])
    frame.to_parquet(tmp_path / "t.parquet")
    dask_frame = dd.read_parquet(tmp_path / "t.parquet")
    model = KNNClassifier(3).fit(dask_frame[["size"]], dask_frame.y)
    expected = KNNClassifier(3).fit(frame[["size"]], frame.y).predict_proba(frame[["size"]])
    assert model.model_.encoder.schema.features[0].kind == "ordinal"
    assert_allclose(model.predict_proba(dask_frame[["size"]]).compute(), expected)


@pytest.mark.parametrize(("categories", "use_dictionary"), [(["s", "m", "l"], False), ([30, 10, 20], True)])
def test_parquet_column_without_stored_category_order_is_nominal(read, tmp_path, categories, use_dictionary):
    make_ordinal_frame(categories).to_parquet(tmp_path / "t.parquet", use_dictionary=use_dictionary)
    result = read(tmp_path / "t.parquet")
    assert result.table.schema.features[0].kind == "nominal"
    assert_notice(result.notices, "category_order_lost", names=["size"])


X_TRAIN = np.random.default_rng(0).normal(size=(60, 4)).round(3)
Y_TRAIN = (X_TRAIN[:, 0] + X_TRAIN[:, 3] > 0).astype(int)


@pytest.mark.parametrize("is_sample_zero_based", [False, True])
@pytest.mark.parametrize("source", ["array", "frame", "zero-based file", "one-based file"])
def test_libsvm_sample_indices_align_with_model_columns(run_command, tmp_path, source, is_sample_zero_based):
    model_path = str(tmp_path / "m.voisin")
    training_path = str(tmp_path / "t.svm")
    sample_path = str(tmp_path / "s.svm")
    if source.endswith("file"):
        dump_svmlight_file(X_TRAIN, Y_TRAIN, training_path, zero_based=source.startswith("zero"))
        run_command("fit", "knn", "--training", training_path, "--k", 1, "--model", model_path)
    else:
        X = X_TRAIN if source == "array" else pd.DataFrame(X_TRAIN)
        KNNClassifier(1).fit(X, Y_TRAIN).save(model_path)
    dump_svmlight_file(X_TRAIN, Y_TRAIN, sample_path, zero_based=is_sample_zero_based)
    lines = run_command("predict", "--model", model_path, "--sample", sample_path).stdout.splitlines()[1:]
    assert [int(line.split("\t")[-1]) for line in lines] == Y_TRAIN.tolist()


@pytest.mark.parametrize(
    ("row", "code"),
    [("1 1:0.5 3:2\n", "ambiguous_index_base"), ("1 0:0.5 4:2\n", "feature_index_out_of_range")],
)
def test_predict_rejects_libsvm_sample_with_unknown_index_base(run_command, write_file, tmp_path, row, code):
    KNNClassifier(1).fit(X_TRAIN, Y_TRAIN).save(tmp_path / "m.voisin")
    result = run_command(
        "predict", "--model", tmp_path / "m.voisin", "--sample", write_file(row), exit_code=2
    )
    assert_diagnostic(result.error, code, feature_count=4)


@pytest.mark.parametrize(
    "file_contents",
    [
        ["1 1:0.5 2:1\n0 2:3\n", "1 1:2 7:1\n", "0 0:4 3:1\n"],
        ["1 1:0.5 2:1\n0 2:3\n", "1 1:2 4000:1\n"],
        ["# Generated\n# Indices\n#\n# first line\n# second line\n1 1:0.5 2:1\n0 2:3\n"],
        ["1 3:0.5\n0 1:1\n1 2:7\n"],
    ],
    ids=["multiple files", "multiple sparse files", "comments", "one pair"],
)
def test_libsvm_files_match_scikit_learn_reader(write_file, file_contents):
    paths = [str(write_file(content, f"part-{index}.svm")) for index, content in enumerate(file_contents)]
    table = read_table(paths)
    matrices_and_labels = load_svmlight_files(paths)
    X_expected = np.vstack([matrix.toarray() for matrix in matrices_and_labels[::2]])
    y_expected = np.concatenate(matrices_and_labels[1::2])
    assert_array_equal(table.to_dense().numbers, X_expected)
    assert_array_equal(table.y, y_expected)


def test_array_model_copies_extra_columns_of_headerless_sample_to_output(run_command, write_file, tmp_path):
    KNNClassifier(1).fit(X_TRAIN, Y_TRAIN).save(tmp_path / "m.voisin")
    sample = write_file(",".join(map(str, X_TRAIN[0])) + ",note,7\n")
    result = run_command("predict", "--model", tmp_path / "m.voisin", "--sample", sample, "--no-header")
    assert result.stdout.endswith(f"\tnote\t7\t{Y_TRAIN[0]}\n")


def test_outlier_is_detected_in_column_with_initial_zero_rows(read, make_column_text):
    values = [0] * 200 + [*range(1, 60), 99999]
    assert_outlier_notice(read(make_column_text(values)).notices, [99999])
