import pickle
import warnings

import pytest

from tests.assertions import assert_diagnostic
from voisin import InputError, KNNClassifier, Notice
from voisin.base.diagnostics import Diagnostic
from voisin.cli.message_style import COMMAND_STYLE


@pytest.mark.parametrize(
    ("template", "value", "expected"),
    [
        ("{x:quoted}", "a\nb", "'a\\nb'"),
        ("{x:list:2}", ["a", "b", "c"], "'a', 'b' and 1 more"),
        ("{x:join}", iter([1, Diagnostic("inner", "two")]), "1, two"),
        ("{x:count:row}", 1200, "1,200 rows"),
        ("{x:count:class/classes}", ["a"], "1 class"),
        ("{x:plural:is/are}", 0, "are"),
        ("{x:percent}", 0.99999, ">99.9%"),
        ("{x:number:2}", 1.234, "1.2"),
        ("{x:,}", 1000, "1,000"),
        ("a{x}", None, "a"),
    ],
)
def test_diagnostic_applies_format_spec(template, value, expected):
    assert str(Diagnostic("code", template, x=value)) == expected


def test_command_style_formats_template_parameters_and_preserves_user_text():
    template = (
        "{name:quoted}: use `nominal={name:quoted}`, `copies='apart'`, `no_header=True` or `{parameter}`."
    )
    diagnostic = Diagnostic("code", template, name="`target` {x}", parameter="n_neighbors")
    assert diagnostic.format(COMMAND_STYLE) == (
        "'`target` {x}': use --nominal '`target` {x}', --copies apart, --no-header or --k."
    )
    assert str(diagnostic).endswith("`copies='apart'`, `no_header=True` or `n_neighbors`.")


def test_omit_directories_applies_to_locations_paths_and_nested_messages():
    inner = Diagnostic(
        "inner", "Unlike {other:path}.", other="/home/b.csv", file="/home/a.csv", line=2, column="x"
    )
    outer = Diagnostic("outer", "Fold 1: {notice}", notice=inner)
    assert outer.format(omit_directories=True) == "Fold 1: a.csv, line 2, column 'x': Unlike b.csv."
    assert str(outer).count("/home/") == 2


def test_error_and_notice_keep_code_and_fields_when_pickled():
    with pytest.raises(InputError) as exception_info:
        KNNClassifier(metric="hamming").fit([[0], [1]], ["a", "b"])
    with warnings.catch_warnings(record=True, action="always", category=Notice) as warning_records:
        KNNClassifier(1).fit([[0], [1], [2]], ["a", "b", None])
    error = exception_info.value
    notice = warning_records[0].message
    for original in (error, notice):
        restored = pickle.loads(pickle.dumps(original))
        assert restored.code == original.code
        assert restored.fields == original.fields
        assert str(restored) == str(original)
    assert_diagnostic(error, "invalid_choice", value="hamming")
    assert_diagnostic(notice, "unlabeled_rows_dropped", row_count=1)
