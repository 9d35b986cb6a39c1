"""The files that people have give the rows of a clean one, or one message before anything is sent."""

import csv
import gzip
import io
import json
import random
from pathlib import Path

import pytest

from praval.cli.map import json_rows
from tests.cli.map_support import jsonl, prompts, run_map, table  # noqa: F401 (a fixture)

# ruff: noqa: F811

CLEAN = 'id,text\n1,"Café, hot"\n2,"Two\nlines"\n'
ROWS = [["1", "Café, hot", "Café, hot", ""], ["2", "Two\nlines", "Two\nlines", ""]]
SEMICOLONS = 'id;text\r\n1;Café, hot\r\n2;"Two\nlines"\r\n'

AS_EXCEL_SAVES = {
    "byte-order mark": "\ufeff" + CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "sep line": "\ufeffsep=:\r\n" + SEMICOLONS.replace(";", ":"),
    "title": "Sales, by month;\r\n;\r\n" + SEMICOLONS,
    "title that names a column": "Text,\n" + CLEAN,
    "wide title above a gap": "Report,Q1\n,\n" + CLEAN,
    "comment that lists the columns": "# Columns: id, text\n# By: us\n" + CLEAN,
    "export details": "# Made on May 1, 2027\n# By: us\n" + CLEAN,
    "empty rows": '\nid,text\n\n1,"Café, hot"\n,\n  \n2,"Two\nlines"\n,\n,',
    "carriage returns": SEMICOLONS.replace("\r\n", "\r"),
    "empty columns": SEMICOLONS.replace("\r\n", ";;\r\n"),
    "case and spaces": CLEAN.replace("text", " TEXT\u00a0"),
    "padding": '"id", "text"\n1, "Café, hot"\n2, "Two\nlines"\n',
}


@pytest.mark.parametrize("content", AS_EXCEL_SAVES.values(), ids=AS_EXCEL_SAVES)
def test_file_from_a_spreadsheet_gives_the_clean_result(run_map, content):
    assert run_map(content, name="IN.CSV", output="out.tsv")[0] == 0
    assert table("out.tsv", "\t")[1:] == ROWS


REFUSED = {
    "misspelt": ("in.csv", "Report;\nid;txet\n1;a\n", 'no column "text". Its columns are "id", "txet"'),
    "name in the data": ("in.csv", "id,kind\n1,image\n2,text\n3,a\n", "--header-line 3"),
    "name in one column": ("in.csv", "kind\nimage\ntext\na\n", "--header-line 3"),
    "name below an index": ("in.csv", ",kind\n0,text\n1,a\n", "--header-line 2"),
    "duplicate": ("in.csv", "text,id,text\na,1,b\n", '2 columns named "text"'),
    "name after doubled line ends": ("in.csv", "id,kind\r\r\n1,text\r\r\n2,a\r\r\n", "--header-line 3"),
    "two titles": ("in.csv", "Text\nMay 2027\nid;text\n1;a\n", "on line 1 or on line 3"),
    "name in a sentence": ("in.csv", "text\nimage, text\na, b\n", "on line 1 or on line 2"),
    "title alone has the name": ("in.csv", "Text\nid;note\n1;a\n", "--delimiter ','"),
    "duplicate but for case": ("in.csv", "Text,TEXT\na,b\n", "spell the one"),
    "long row": ("in.csv", CLEAN + "3,a,\n", "Line 5 of in.csv has 3 cells"),
    "short row": ("in.csv", CLEAN + "3\n", "Fill the row up"),
    "one name for two columns": ("in.csv", "text\na,1\nb,2\n", "--delimiter ';'"),
    "text in no column": ("in.csv", "id,text,\n1,a\n2,b,c\n", "Line 2 of in.csv has 2 cells"),
    "stray quotes": ("in.tsv", 'id\ttext\n1\t"Best\n2\tok\n3\tIt is 5"\n', "--no-quotes"),
    "joined files from Excel": ("in.csv", '\ufeff"id",text\n1,a\n' * 2, "Line 3 of in.csv repeats"),
    "joined columns from Excel": ("in.csv", "\ufefftext\na\n" * 2, "Line 3 of in.csv repeats"),
    "columns from pandas": ("in.json", '{"id":{"0":1,"1":2},"text":{"0":"a","1":"b"}}', 'orient="records"'),
    "JSONL in a text file": ("in.txt", '{"text": "a"}\n{"text": "b"}', "--format jsonl"),
    "compressed": ("in.csv.gz", gzip.compress(b"text\na\n"), "Unpack it"),
    "unclosed quote": ("in.csv", CLEAN + '3,"a\n4,b\n', "Line 5 of in.csv has a cell that opens"),
    "quote closed too late": ("in.csv", 'id,text\n1,"a\n2,"b"\n', "Line 2 of in.csv has a cell that opens"),
    "two delimiters": ("in.csv", "text;a,text\n", "--delimiter"),
    "joined files": ("in.csv", CLEAN * 2, "repeats the header"),
    "empty": ("in.csv", "", "is empty"),
    "legacy encoding": ("in.csv", ("text\n" + "a\n" * 9000 + "é").encode("cp1252"), "--encoding cp1252"),
    "line of a bad byte": (
        "in.csv",
        b"text\r\n" + b"ab\r\n" * 9000 + b"\xe9 a\r\nb",
        "line 9002 has the bytes",
    ),
    "utf-16": ("in.txt", "a\n".encode("utf-16"), "--encoding utf-16"),
    "utf-16 without a mark": ("in.csv", "text\na\n".encode("utf-16-le"), "--encoding utf-16"),
    "workbook": ("in.XLSX", "a", "CSV UTF-8"),
    "renamed workbook": ("in.csv", b"PK\x03\x04\xff", "CSV UTF-8"),
    "missing key": ("in.jsonl", '{"text": "a"}\n{"txt": "b"}', 'Line 2 of in.jsonl has no column "text"'),
    "sparse key": ("in.ndjson", '{"text": "a"}\n{"id": 2}', "give it null"),
    "key twice": ("in.jsonl", '{"text": "a", "text": "b"}', 'the key "text" twice'),
    "bad line": ("in.jsonl", '"a"\n{oops', "Line 2 of in.jsonl is not JSON"),
    "array as lines": ("in.jsonl", '[\n"a"\n]', "--format json"),
    "trailing comma": ("in.json", '[\n"a",\n]', "Line 3 of in.json is not JSON"),
    "no array": ("in.json", '{\n"rows": []}', "not an array"),
    "array of arrays": ("in.json", '["a", ["b"]]', "Item 2 of in.json is neither"),
    "NaN": ("in.json", '[{"text": NaN}]', "NaN"),
    "deep": ("in.json", "[" * 100_000, "levels of nesting"),
    "tabs in a text file": ("in.txt", "id\tnote\n1\ta", "--format tsv"),
    "header in a text file": ("in.txt", "id;Text\n1;a", "--format csv"),
    "table by another name": ("in.dat", CLEAN, "--format"),
}


@pytest.mark.parametrize(("name", "content", "cause"), REFUSED.values(), ids=REFUSED)
def test_doubtful_file_gets_one_message_and_costs_nothing(run_map, server, folder, name, content, cause):
    status, said = run_map(content, name=name)
    assert status == 1 and said.count("\n") == 1 and cause in said
    assert not server.requests and [path.name for path in folder.iterdir()] == [name]


@pytest.mark.parametrize(
    ("content", "options", "text"),
    [
        ("text\né".encode("cp1252"), ["--encoding", "cp1252"], "é"),
        ("id\ttext\r\n1\té".encode("utf-16"), ["--encoding", "UTF16"], "é"),
        ("text\nb,c\n", ["--delimiter", ";"], "b,c"),
        ('id\ttext\n1\t"a\n2\tb"\n', ["--delimiter", "tab"], "a\n2\tb"),
        ("text\nimage, text\n", ["--header-line", "1"], "image, text"),
        ('id\ttext\n1\t"Hi" she said\n', ["--no-quotes", "--format", "TSV"], '"Hi" she said'),
        ("Who,What\nid,text\n1,a\n", ["--header-line", "2"], "a"),
        ("text\n" + "a" * 200_000, [], "a" * 200_000),
    ],
    ids=[
        "encoding",
        "utf-16",
        "delimiter",
        "real quotes",
        "first line",
        "no quotes",
        "header line",
        "big cell",
    ],
)
def test_the_cure_that_a_message_names_works(run_map, server, content, options, text):
    assert run_map(content, *options)[0] == 0 and prompts(server) == [text]


@pytest.mark.parametrize(
    ("name", "content", "prompt"),
    [
        ("in.tsv", "text\na\nb\n", "{text}"),
        ("in.csv", "Prompt\na\nb\n", None),
        ("in.TXT", "a\r\n\r\nb", "{text}"),
        ("in.txt", "a\nb", None),
        ("in.json", '\ufeff["a", {"Text": "b"}]', "{text}"),
        ("in.json", '["a", {"prompt": "b", "seed": 1}]', None),
        ("in.ndjson", '"a"\n{"text": "b"}', "{text}"),
        ("in.json", '"a"\n{"prompt": "b"}', None),
        ("in.txt", '"a"\n"b"', None),
    ],
)
def test_each_format(run_map, server, name, content, prompt):
    assert run_map(content, name=name, prompt=prompt)[0] == 0
    assert prompts(server) == ["a", "b"] == [row[-2] for row in table()[1:]]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ('text\na, b\nc\n"d;\ne"\nf;g,h\n', [["text"], ["a, b"], ["c"], ["d;\ne"], ["f;g,h"]]),
        ("text\na, b\nc, d\n", [["text"], ["a, b"], ["c, d"]]),
        ("id,text,id\n1,a,007\n", [["id", "text", "id"], ["1", "a", "007"]]),
        ("text,,,\na,,,\nb,,check,\n", [["text", "", ""], ["a", "", ""], ["b", "", "check"]]),
    ],
    ids=["one column", "a comma in each row", "join", "note beside the table"],
)
def test_cells_of_an_untidy_table_pass_through(run_map, content, rows):
    assert run_map(content)[0] == 0
    assert [row[:-2] for row in table()] == rows


@pytest.mark.parametrize(
    ("name", "output", "cause"),
    [
        ("other.csv", "out.csv", "none of that name"),
        ("-", "out.csv", "Save what you pipe"),
        ("in.csv", "./in.csv", "is the input"),
        ("in.csv", "-", "cannot be a pipe"),
        ("in.csv", "results/out.csv", "no folder results"),
    ],
)
def test_bad_path(run_map, folder, name, output, cause):
    Path("in.csv").write_text(CLEAN)
    status, said = run_map(None, name=name, output=output)
    assert status and cause in said and [path.name for path in folder.iterdir()] == ["in.csv"]


def test_prose_in_quotes_is_no_json(run_map, server):
    assert run_map('"To be"\nor not', name="in.txt", prompt=None)[0] == 0
    assert prompts(server) == ['"To be"', "or not"]


def test_rows_that_are_no_requests_get_one_message(run_map):
    status, said = run_map('{"review": "a"}\n' * 9, name="in.jsonl", prompt=None)
    assert status == 1 and said.count("\n") == 1 and "add --prompt" in said and '"review"' in said


def test_array_has_a_size_limit(run_map, monkeypatch):
    monkeypatch.setattr(json_rows, "MAX_ARRAY_BYTES", 4)
    assert "Convert it to JSONL" in run_map('["a", "b"]', name="in.json")[1]


def test_cells_and_prompts_stay_text(run_map, server):
    content = 'a.b,Full name,0,n:>9\n{0},"{Full name}\r\n}}",\\1 %s,x\n'
    prompt = '{{"k": {a.b}}} { full  NAME }|{0}|{n:>9}'
    assert run_map(content, "--system", "Be {brief}", prompt=prompt)[0] == 0
    sent = [message["content"] for message in server.sent_json["messages"]]
    assert sent == ["Be {brief}", '{"k": {0}} {Full name}\n}}|\\1 %s|x']
    assert table()[1][:2] == ["{0}", "{Full name}\r\n}}"]


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        ("{text.__class__}", 'no column "text.__class__"'),
        ("{text!r}", "no column"),
        ('{text} as {"a": 1}', "write {{ or }}"),
        ("{text} }", "character 8"),
        ("{}", "names no column"),
        ("Classify", "every row would get the same"),
    ],
)
def test_bad_prompt(run_map, server, prompt, cause):
    status, said = run_map(CLEAN, prompt=prompt)
    assert status and said.count("\n") == 1 and cause in said and not server.requests


def test_json_values_pass_through(run_map, server):
    row = {"id": 2**80, "text": {"a": [1.5, None]}, "line": "mine", "error": True}
    content = json.dumps(row).replace("}, ", '}, "pi": 3.14159265358979323846, ')
    assert run_map(content, name="in.jsonl", output="out.jsonl")[0] == 0
    [written] = jsonl()
    assert written["input"] == row | {"pi": "3.14159265358979323846"} and written["id"] == 2**80
    assert prompts(server) == ['{"a":[1.5,null]}']


def test_row_without_text_is_not_sent(run_map, server):
    assert run_map("id,text\n1,a\nTotal, \n")[0] == 1
    assert prompts(server) == ["a"] and 'nothing in "text"' in table()[2][-1]


def test_a_request_keeps_its_own_settings(run_map, server):
    own = [{"role": "system", "content": "Own"}, {"role": "user", "content": "b"}]
    lines = '"a"\n' + json.dumps({"messages": own, "seed": 1, "max_output_tokens": 9})
    options = ["-s", "Ours", "--max-output-tokens", "50", "-c", "1"]
    assert run_map(lines, *options, name="in.jsonl", output="out.jsonl", prompt=None)[0] == 0
    sent = [request.json for request in server.requests]
    assert [(body["messages"][0]["content"], body["max_completion_tokens"]) for body in sent] == [
        ("Ours", 50),
        ("Own", 9),
    ]


def test_what_the_model_cannot_take_is_said_once(run_map, server):
    status, said = run_map(CLEAN, "-m", "ollama:any", "--schema", '{"type": "integer"}')
    assert status == 1 and said.count("\n") == 1 and "--allow structured_output" in said
    assert not server.requests


@pytest.mark.parametrize("seed", range(4))
def test_any_table_that_csv_writes_comes_back(run_map, seed):
    chance = random.Random(seed)
    pieces = [*',;\t"\r\n |{}=#é🍋', "text", "sep=;", "\r\n", "\u2028"]
    rows = [["".join(chance.choices(pieces, k=chance.randrange(6))) for _ in range(3)] for _ in range(12)]
    rows = [["", "a b", "c", "text"], *([*row, "x"] for row in rows)]
    written = io.StringIO(newline="")
    csv.writer(written, delimiter=",;\t|"[seed]).writerows(rows)
    assert run_map(written.getvalue(), output="out.tsv")[0] == 0
    assert [row[:4] for row in table("out.tsv", "\t")] == rows


def test_input_that_changes_in_a_run_gets_no_wrong_answers(run_map, server):
    answer = server.default

    def edit_and_answer(request):
        Path("in.csv").write_text("text\nother\n")
        return answer(request)

    server.default = edit_and_answer
    status, said = run_map("text\na\n")
    assert status == 1 and "has changed while" in said and not Path("out.csv").exists()
