"""The sources of parameters give the values that were meant, or a message with the cause."""

import pytest

from batch_backend.formats import sources
from batch_backend.formats.table import read_table
from batch_backend.model.errors import BadInput
from batch_backend.model.params import TaskParams


def listed(source):
    return list(TaskParams([source.axis], source.values).column(source.axis.names[0]))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x=a,b,c", ["a", "b", "c"]),
        ('x="a,b",c,"say ""hi"""', ["a,b", "c", 'say "hi"']),
        ("x=1e-3,0.10,007", ["1e-3", "0.10", "007"]),
        ("x=k=v,,a\nb", ["k=v", "", "a\nb"]),
        ("x=1..3", ["1", "2", "3"]),
        ("x=008..011", ["008", "009", "010", "011"]),
        ("x=0..10..5", ["0", "5", "10"]),
        ("x=1..-1", ["1", "0", "-1"]),
        ('x="1..3"', ["1..3"]),
        ("x=../a", ["../a"]),
    ],
)
def test_a_param_has_its_values_as_typed(text, values):
    source = sources.parse_param(text)
    assert listed(source) == values
    assert not source.notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed", "gives no values"),
        ("seed=", "gives no values"),
        ("a{b=1", "cannot name a parameter"),
        ("x=1..5..0", "step of 0"),
        ('x="a', "stray quote"),
        ("x=1..99999999999", "give it 1 to 10,000,000"),
        ("x=@absent", "cannot read absent: No such file"),
    ],
)
def test_a_bad_param_is_refused_with_its_cause(text, message):
    with pytest.raises(BadInput, match=message):
        sources.parse_param(text)


@pytest.mark.parametrize("text", ["x=0.1..0.5", "x=1..3,7", "x=a, b"])
def test_a_param_that_is_probably_not_what_was_meant_gets_a_note(text):
    assert len(sources.parse_param(text).notes) == 1


def test_a_file_gives_a_value_for_each_line_or_between_nuls(tmp_path):
    (tmp_path / "lines").write_bytes(b"\xef\xbb\xbfa b\r\n\r\nc,d\r\n")
    assert listed(sources.parse_param("x=@lines", str(tmp_path))) == ["a b", "c,d"]
    (tmp_path / "nuls").write_bytes(b"a\nb\0c\0")
    assert listed(sources.parse_param("x=@nuls", str(tmp_path), null=True)) == ["a\nb", "c"]
    with pytest.raises(BadInput, match="give --null"):
        sources.each("nuls", str(tmp_path))


def test_a_glob_is_sorted_descends_and_leaves_out_incomplete_files(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("b.txt", "-a.txt", "sub/c.txt", "sub/d.txt.incomplete"):
        (tmp_path / name).touch()
    source = sources.parse_glob("f=**/*.txt*", str(tmp_path))
    assert listed(source) == ["./-a.txt", "b.txt", "sub/c.txt"]
    assert ".incomplete" in source.notes[0]
    with pytest.raises(BadInput, match=r"nothing matches \*.csv"):
        sources.parse_glob("f=*.csv", str(tmp_path))


CLEAN = {"sample": ["liver", "lung, left"], "dose": ["1,5", "007"], "note": ["two\nlines", ""]}
COMMAS = 'sample,dose,note\nliver,"1,5","two\nlines"\n"lung, left",007,\n'
SEMICOLONS = 'sample;dose;note\nliver;1,5;"two\nlines"\nlung, left;007;\n'


@pytest.mark.parametrize(
    "text",
    [
        COMMAS,
        SEMICOLONS,
        SEMICOLONS.replace(";", "\t"),
        "\ufeff" + COMMAS.replace("\n", "\r\n"),
        COMMAS + "\n,,\n",
        COMMAS.removesuffix(",\n"),
        "Samples of March,,\n,,\n" + COMMAS,
        "Samples, March\n\n" + SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        "# exported on Monday, at noon\n" + COMMAS,
        "#" + COMMAS + "#kidney,2,\n",
        'sample, dose, note\nliver, "1,5", "two\nlines"\n"lung, left", 007, \n',
        'sample,dose,note,,\nliver,"1,5","two\nlines",,\n"lung, left",007,,,\n',
    ],
)
def test_a_table_as_spreadsheets_save_it_gives_the_same_tasks(text):
    assert read_table(text.encode(), "t.csv").columns == CLEAN


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "the table is empty"),
        (b"```csv\na,b\n1,2\n```\n", "line 1: remove this Markdown code fence"),
        (b"a,b\n", "needs 1 to 10,000,000 rows"),
        (b"a,b\n1,2\n3,4,5\n6,7\n", "t.csv, line 3: this row has 3 cells, but the header on line 1 has 2"),
        (b'a,b\n1,2\n"3,4\n5,6\n', "t.csv, line 3: this row cannot be read"),
        (b"a,a\n1,2\n", "t.csv, line 1: in the header, the parameter 'a' is given twice"),
        (b"a b,a-b\n1,2\n", "would share the variable BATCH_PARAM_A_B"),
        (b"Title\n\nsample\nliver\n", "t.csv, line 1: this may be a title or the header"),
        ("a,b\n1,2\n".encode("utf-16"), "save it as CSV in UTF-8"),
    ],
)
def test_a_table_that_is_not_clear_is_refused_with_its_line(data, message):
    with pytest.raises(BadInput, match=message):
        read_table(data, "t.csv")


def test_a_table_of_one_column_keeps_its_values_whole():
    assert read_table(b"sample\na;b\nc\n", "t.csv").columns == {"sample": ["a;b", "c"]}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("sample,dose\n,mg\na,1\nb,2.5\n", "line 2 looks like units"),
        (
            "Details,,Values\nsample,file,dose\na,a.fq,1\nb,b.fq,2\n",
            "line 2 looks like units or a second header",
        ),
        ("sample,dose\na,1\nb,2\nTotal,3\n", "line 4 looks like a total"),
    ],
)
def test_a_row_that_is_probably_no_task_gets_a_note(text, words):
    assert words in read_table(text.encode(), "t.csv").notes[0]


def test_a_missing_number_in_the_first_row_gets_no_note():
    assert read_table(b"sample,dose\na,\nb,2\nc,3\n", "t.csv").notes == []
