import bz2
import gzip
import lzma

import pytest

from tests.assertions import assert_notice, raises_input_error

CANONICAL_CSV = "size,colour,kind\n1.5,red,a\n2,blue,b\n30,red,a\n4,red,b\n"
EXPECTED_COLUMNS = {"size": [1.5, 2, 30, 4], "colour": ["red", "blue", "red", "red"]}

CSV_VARIANTS = {
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "semicolons": CANONICAL_CSV.replace(",", ";"),
    "pipes": CANONICAL_CSV.replace(",", "|"),
    "decimal commas": CANONICAL_CSV.replace(",", ";").replace(".", ","),
    "CRLF": CANONICAL_CSV.replace("\n", "\r\n"),
    "CR": CANONICAL_CSV.replace("\n", "\r"),
    "CR CR LF": CANONICAL_CSV.replace("\n", "\r\r\n"),
    "no final newline": CANONICAL_CSV.rstrip(),
    "byte-order mark": "\ufeff" + CANONICAL_CSV,
    "spaces": CANONICAL_CSV.replace(",", " , "),
    "quotes": '"' + CANONICAL_CSV.replace(",", '","').replace("\n", '"\n"')[:-1],
    "spaces around quotes": '"' + CANONICAL_CSV.replace(",", '" , "').replace("\n", '"\n"')[:-1],
    "blank rows": "\n" + CANONICAL_CSV.replace("a\n", "a\n\n  \n,,\n,,,,,\n"),
    "empty column": CANONICAL_CSV.replace("\n", ",\n"),
    "trailing separators": CANONICAL_CSV.replace("a\n", "a,,\n"),
    "Excel sep directive": "sep=;\n" + CANONICAL_CSV.replace(",", ";"),
    "title": "Survey of 2024\n\n" + CANONICAL_CSV,
    "padded title": "Survey,,\n,,\n" + CANONICAL_CSV,
    "export metadata": "Exported:,2024-01-31\nBy:,someone\n" + CANONICAL_CSV,
    "group names": "Measured,,Outcome\n" + CANONICAL_CSV,
    "code fence": f"```csv\n{CANONICAL_CSV}```\n",
    "totals": "colour,size,kind\nred,1.5,a\nblue,2,b\nred,30,a\nred,4,b\nTotal,37.5,\n",
    "concatenated files": CANONICAL_CSV.replace("30,", "size,colour,kind\n30,"),
    "R row names": '"size","colour","kind"\n"1",1.5,red,a\n"2",2,blue,b\n"3",30,red,a\n"4",4,red,b\n',
    "pandas index": ",size,colour,kind\n0,1.5,red,a\n1,2,blue,b\n2,30,red,a\n3,4,red,b\n",
    "gzip": gzip.compress(CANONICAL_CSV.encode()),
    "bzip2": bz2.compress(CANONICAL_CSV.encode()),
    "xz": lzma.compress(CANONICAL_CSV.encode()),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_format_variant_reads_as_canonical_csv(read, variant):
    result = read(CSV_VARIANTS[variant])
    assert result.columns == EXPECTED_COLUMNS
    assert result.targets == list("abab")


@pytest.mark.parametrize(
    ("variant", "code"),
    [
        ("title", "header_line_inferred"),
        ("export metadata", "header_line_inferred"),
        ("totals", "footer_skipped"),
        ("concatenated files", "repeated_header_skipped"),
        ("code fence", "footer_skipped"),
    ],
)
def test_skipped_lines_emit_notice(read, variant, code):
    assert_notice(read(CSV_VARIANTS[variant]).notices, code)


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("block_size", ["default", "small"])
def test_line_numbers_account_for_blank_lines_and_multiline_values(read, request, line_ending, block_size):
    if block_size == "small":
        request.getfixturevalue("small_blocks")
    result = read(("x,note,y\n" + '1,"two\nlines",a\n\n2,one,b\n3\n' * 30).replace("\n", line_ending))
    assert result.line_numbers == [start + offset for start in range(2, 152, 5) for offset in (0, 3, 4)]
    assert result.columns["note"] == [f"two{line_ending}lines", "one", None] * 30


def test_quotes_inside_unquoted_value_are_literal(read):
    values = ['5" nail', "o'clock", '"Big" Joe', 'a""b', "'"]
    text = "x\tz\ty\n" + "".join(f"{value}\t1\ta\n" for value in values * 2)
    assert read(text).columns["x"] == values * 2


@pytest.mark.parametrize("next_row", ["3,c,a\n", '3,5" nail,a\n'])
def test_unclosed_quote_error_reports_opening_line(read, next_row):
    with raises_input_error("unclosed_quote", line=3):
        read('x,z,y\n1,a,a\n2,"b,b\n' + next_row)


def test_quoted_value_spanning_data_rows_emits_notice(read):
    result = read('x,z,y\n1,u,a\n2,",b\n3,",a\n4,u,b\n5,u,b\n')
    assert_notice(result.notices, "quoted_cell_spans_rows", line=3)


def test_read_rejects_row_with_extra_value(read):
    with raises_input_error("row_length_mismatch", line=4, value_count=4, column_count=3):
        read(CANONICAL_CSV.replace("30", "3,0"))


def test_unquoted_decimal_commas_are_not_parsed_as_row_names(read):
    with raises_input_error("row_length_mismatch", line=2, value_count=3):
        read("x,y\n1,5,a\n1,7,b\n2,5,a\n")


def test_single_column_sample_parses_decimal_commas(read_sample, make_column_text):
    result = read_sample(make_column_text("1234"), "x\n1,5\n2,25\n")
    assert result.columns == {"x": [1.5, 2.25]}


def test_read_rejects_value_in_unnamed_column_in_later_block(read, small_blocks):
    with raises_input_error("value_in_unnamed_column", line=102, column_number=3):
        read("x,y,\n" + "1,a,\n" * 100 + "1,a,note\n")


@pytest.mark.parametrize(
    "text", ["1.5,2,a\n2.5,3,b\n3,3,a\n", "1,5,2\n3,4,1\n2,2,2\n", "u,v,a\nu,w,b\nt,v,a\n"]
)
def test_data_in_first_line_requires_no_header_option(read, text):
    with raises_input_error("header_resembles_data", line=1) as exception_info:
        read(text)
    assert "`no_header" in str(exception_info.value)
    result = read(text, no_header=True, nominal=["1", "2"])
    assert list(result.roles) == ["1", "2", "3"]
    assert result.line_numbers == [1, 2, 3]


@pytest.mark.parametrize("header", ["0,1,2,kind", "2019,2020,2021,kind", "400,410,420,kind"])
def test_numeric_column_names_are_accepted_with_notice(read, header):
    result = read(header + "\n" + "5,3,8,a\n6,2,9,b\n" * 5)
    assert list(result.roles) == header.split(",")
    notice = assert_notice(result.notices, "numeric_column_names")
    assert "`no_header" in str(notice)


def test_header_line_option_selects_header(read):
    result = read("a,b,c\n7,3,y\n1,2,u\n3,4,u\n", header_line=2)
    assert result.columns == {"7": [1, 3], "3": [2, 4]}


def test_last_row_with_known_level_total_is_not_footer(read_sample):
    result = read_sample("cut,x,y\ntotal,1,a\npart,2,b\npart,3,a\n", "cut,x\npart,1\npart,2\ntotal,5\n")
    assert result.columns["cut"] == ["part", "part", "total"]


def test_duplicate_column_names_get_numeric_suffix(read):
    result = read("x,x,x (2),y\n1,2,3,a\n1,2,3,b\n1,2,3,a\n")
    assert list(result.columns) == ["x", "x (3)", "x (2)"]


@pytest.mark.parametrize(("encoding", "error_line"), [("cp1252", 3), ("utf-16", 1)])
def test_non_utf8_file_requires_encoding_option(read, encoding, error_line):
    content = CANONICAL_CSV.replace("blue", "écru").encode(encoding)
    with raises_input_error("undecodable_text", line=error_line) as exception_info:
        read(content)
    assert "`encoding" in str(exception_info.value)
    assert read(content, encoding=encoding).columns["colour"][1] == "écru"


def test_multibyte_characters_are_decoded_across_block_boundaries(read, small_blocks):
    assert read("x,y\n" + "日本語,a\né,b\n" * 99).columns["x"] == ["日本語", "é"] * 99


def test_read_rejects_truncated_gzip_file(read):
    with raises_input_error("corrupt_compressed_data"):
        read(gzip.compress(CANONICAL_CSV.encode())[:-12])


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
def test_wide_table_preserves_values_and_line_numbers(read, line_ending):
    names = [f"c{column_index}" for column_index in range(600)]
    rows = [[str(row_index * 1000 + column_index) for column_index in range(600)] for row_index in range(4)]
    rows[0][0] = ""
    rows[2][0] = ""
    lines = [[*names, "y"], [*rows[0], '"a,\nb"'], [], [*rows[1], "c"], [*rows[2], "c"], rows[3][:-1]]
    result = read(line_ending.join(map(",".join, lines)))
    assert result.columns["c0"] == [None, 1000, None, 3000]
    assert result.columns["c599"] == [599, 1599, 2599, None]
    assert result.targets == ["a,\nb", "c", "c", None]
    assert result.line_numbers == [2, 5, 6, 7]
