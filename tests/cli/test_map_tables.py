"""A table as the output, going on with one, and the dry run."""

import csv
import io
import json
import re
from decimal import Decimal
from pathlib import Path

import pytest

from praval.testing import Reply
from tests.cli.map_support import SCHEMA, jsonl, prompts, repeat, run_map, table  # noqa: F401 (a fixture)
from tests.cli.test_cli import on_a_terminal
from tests.support.server import Response, as_json
from tests.support.speakers import say

# ruff: noqa: F811


def column_of(*texts):
    written = io.StringIO()
    csv.writer(written).writerows([text] for text in ("text", *texts))
    return written.getvalue()


def test_rows_keep_their_order_and_each_field_gets_a_column(run_map, server):
    def answer(request):
        text = request.json["messages"][-1]["content"]
        reply = say(json.dumps({"label": text, "score": -0.5}))(request)
        return Response(reply.chunks, wait=0.05 if text == "a" else 0)

    server.default = answer
    assert run_map("text,Label,error,map_error\na,=1,007,x\nb,,,\n", "--schema", SCHEMA)[0] == 0
    assert table() == [
        ["text", "Label", "error", "map_error", "map_label", "score", "map_map_error"],
        ["a", "=1", "007", "x", "a", "-0.5", ""],
        ["b", "", "", "", "b", "-0.5", ""],
    ]


def test_a_models_text_is_never_a_formula(run_map, server):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "\uff1d1", '"=1', "- a list"]
    harmless = ["-3", "+1.5", "-1e5", "a=1", "'tis"]
    assert run_map(column_of(*formulas, *harmless))[0] == 0
    assert [row[1] for row in table()[1:]] == [*(f"'{text}" for text in formulas), *harmless]


@pytest.mark.parametrize(("output", "delimiter"), [("out.csv", ","), ("out.tsv", "\t")])
def test_no_formula_appears_in_an_excel_of_another_locale(run_map, output, delimiter):
    cells = {
        "a;=1": "a;'=1",
        "a\n =1": "a\n '=1",
        "\n=1": "'\n'=1",
        "a; -cmd|x": "a; '-cmd|x",
        "a\n@SUM(A1)": "a\n'@SUM(A1)",
        "Pros:\n- fast\n- cheap; -3": "Pros:\n- fast\n- cheap; -3",
        "a,=1": {",": "a,=1", "\t": "a,'=1"}[delimiter],
        "a;\t=1": "a;\t'=1",
    }
    assert run_map(column_of(*cells), output=output)[0] == 0
    assert [row[:2] for row in table(output, delimiter)[1:]] == [list(pair) for pair in cells.items()]


def test_output_can_be_the_next_input(run_map, server):
    run_map(column_of("=1+1", "bad"), "-c", "1", output="first.jsonl")
    assert run_map(None, name="first.jsonl", prompt="Why {content}")[0] == 1
    header, answered, failed = table()
    assert answered[header.index("content")] == "'=1+1" and answered[header.index("answer")] == "Why =1+1"
    assert 'nothing in "content"' in failed[-1] and len(server.requests) == 3


@pytest.mark.parametrize(
    "more", [{"allOf": [{"properties": {"b": {"type": "integer"}}}]}, {"additionalProperties": {}}]
)
def test_fields_beyond_the_properties_are_not_lost(run_map, server, more):
    server.default = say('{"a": 1, "b": 2}')
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}} | more
    assert run_map("text\nx", "--schema", json.dumps(schema))[0] == 0
    assert table() == [["text", "answer", "error"], ["x", '{"a":1,"b":2}', ""]]


def test_answer_from_before_a_new_schema_stays_in_the_table(run_map, server):
    run_map("text\nold")
    server.default = say('{"label": "new", "score": 1}')
    run_map("text\nold\nb", "--schema", SCHEMA, "--mix")
    assert table()[1:] == [
        ["old", "", "", "This answer was asked with another --schema: old"],
        ["b", "new", "1", ""],
    ]


def test_cut_answer_in_jsonl_is_not_passed_as_whole(run_map, server):
    server.default = say(Reply("The to", finish_reason="length"))
    assert run_map("text\na", output="out.jsonl")[0] == 1
    assert jsonl()[0]["error"]["type"] == "IncompleteAnswerError"
    lines = '"a"\n{"prompt": "b", "max_output_tokens": 5}'
    assert run_map(lines, name="in.jsonl", output="plain.jsonl", prompt=None)[0] == 1
    written = jsonl("plain.jsonl")
    assert [(row["content"], "error" in row) for row in written] == [("The to", True), ("The to", False)]


def test_jsonl_output_names_the_line_of_the_file_and_its_own_format(run_map):
    said = run_map("text\na\n\nbad", output="out.json")[1]
    assert "one JSON object to a line" in said and "Line 4: " in said
    assert [(row["line"], row["place"]) for row in jsonl("out.json")] == [(1, "Line 2"), (2, "Line 4")]


def test_dry_run_fails_if_no_row_could_be_sent(run_map):
    status, said = run_map('{"prompt": "a", "seed": "x"}', "--dry-run", name="in.jsonl", prompt=None)
    assert status == 1 and "Every row that is left would fail" in said
    assert "under $0.0001 for the input" in run_map("text\na", "--dry-run")[1]


@pytest.mark.slow
def test_bar_of_a_later_run_begins_at_the_done_rows_and_fits_a_narrow_terminal(run_map, server):
    run_map("text\na\nb")
    Path("in.csv").write_text("text\na\nb\nc")
    model = ["-m", "openai-chat:gpt-6-luna", "--base-url", server.url]
    screen = on_a_terminal("map", "in.csv", "-o", "out.csv", "-p", "{text}", *model)
    bars = re.findall(r"\[[#-]+\][^\r]*", screen)
    assert "2/3" in bars[0] and "3/3" in bars[-1] and max(map(len, bars)) < 45


def test_unknown_model_is_said_once_and_fails_no_row(run_map, server):
    server.default = as_json({"error": {"message": "No such model"}}, 404)
    status, said = run_map(column_of(*"ab" * 30), "-c", "1")
    assert status == 1 and said.count("No such model") == 1 and len(server.requests) < 20
    server.default = repeat
    assert run_map("text\na", "-m", "openai-chat:gpt-5.4")[0] == 0 and table()[1] == ["a", "a", ""]


def test_whole_requests_may_go_on_with_another_model(run_map, server):
    files = {"name": "in.jsonl", "output": "out.jsonl", "prompt": None}
    run_map('"a"', **files)
    status, said = run_map('"a"\n"b"', "-m", "openai-chat:gpt-5.4", **files)
    assert status == 0 and "Earlier rows are from openai-chat:gpt-6-luna" in said
    assert [request.json["model"] for request in server.requests] == ["gpt-6-luna", "gpt-5.4"]


def test_an_error_is_never_a_formula(run_map, folder):
    run_map(column_of("bad"))
    answers = folder / "out.csv.praval" / "answers.jsonl"
    row = json.loads(answers.read_text())
    assert "=No" in row["error"]["message"]
    answers.write_text(json.dumps(row | {"error": {"message": "=No"}}))
    run_map(None)
    assert table()[1] == ["bad", "", "'=No"]


def test_table_opens_in_the_excel_that_made_the_input(run_map, server):
    server.default = say('{"label": "é;1.5", "score": 1.5}')
    assert "--decimal-comma" in run_map("id;text\r\n1;a\r\n", "--schema", SCHEMA)[1]
    run_map(None, "--schema", SCHEMA, "--decimal-comma")
    assert Path("out.csv").read_bytes().decode() == '\ufeffid;text;label;score;error\r\n1;a;"é;1.5";1,5;\r\n'
    assert len(server.requests) == 1


def test_schema_without_fields_has_one_column(run_map, server):
    server.default = say('{"value": [1, 2]}')
    assert run_map("text\na", "--schema", '{"type": "array", "items": {"type": "integer"}}')[0] == 0
    assert table() == [["text", "answer", "error"], ["a", "[1,2]", ""]]


def test_cut_answer_is_an_error_that_a_higher_limit_cures(run_map, server):
    server.queue(say(Reply("The to", finish_reason="length")))
    assert run_map("text\na", "--max-output-tokens", "20")[0] == 1
    assert table()[1][1] == "The to" and "--max-output-tokens" in table()[1][2]
    assert run_map(None, "--max-output-tokens", "90", "--retry-errors")[0] == 0
    assert table()[1] == ["a", "a", ""]


def test_stopped_run_leaves_a_table_and_goes_on(run_map, server):
    server.queue(repeat, repeat, as_json({"error": "Bad key"}, 401))
    assert run_map(column_of("bad", "a", "b"), "-c", "1")[0] == 1
    assert [row[1] for row in table()[1:]] == ["", "a", ""] and "Not answered" in table()[3][2]
    # A corrected row, a new row and a new column.
    assert run_map("n,text\n1,good\n2,a\n3,b\n4,c\n", "--retry-errors")[0] == 0
    assert [row[2] for row in table()[1:]] == ["good", "a", "b", "c"] and prompts(server).count("a") == 1


def test_nobodys_file_is_written_over(run_map, server):
    output = Path("out.csv")
    output.write_text("My notes")
    assert "Choose another output" in run_map("text\na")[1] and output.read_text() == "My notes"
    assert run_map(None, output="in.csv")[0] == 1 and Path("in.csv").read_text() == "text\na"
    assert not server.requests

    output.unlink()
    run_map(None)
    output.write_text(edited := output.read_text() + "my,own,row")
    assert "has been edited" in run_map(None)[1] and output.read_text() == edited
    output.unlink()
    assert run_map(None)[0] == 0 and table()[1] == ["a", "a", ""] and len(server.requests) == 1


@pytest.mark.parametrize(
    ("output", "change"),
    [
        ("out.csv", ["--prompt", "Now: {text}"]),
        ("out.jsonl", ["--system", "Be brief"]),
        ("out.csv", ["--schema", '{"type": "object"}']),
        ("out.jsonl", ["--model", "openai-chat:gpt-5.4"]),
    ],
)
def test_answers_are_mixed_only_on_request(run_map, server, output, change):
    run_map("text\n{}", output=output)
    before = Path(output).read_bytes()
    status, said = run_map("text\n{}\n{ }", *change, output=output)
    assert status == 1 and f"another {change[0]}." in said and Path(output).read_bytes() == before
    server.default = say("{}")
    assert run_map(None, *change, "--mix", output=output)[0] == 0 and len(server.requests) == 2


def test_changed_cell_is_refused(run_map):
    run_map("Title\n\ntext\na\nb")
    assert "Line 3 of in.csv is not the one" in run_map("text\na\nc")[1]
    assert "lacks" in run_map("text\na")[1]


def test_identical_requests_are_paid_for_once_with_a_cache(run_map, server):
    status, said = run_map(column_of(*"ab" * 10), "--cache", "cache.db")
    assert status == 0 and prompts(server) == ["a", "b"] and "18 rows from the cache" in said
    assert run_map(None, "--cache", "cache.db", output="out.jsonl")[0] == 0 and len(server.requests) == 2
    assert [(row["content"], row["cost"]) for row in jsonl()] == [("a", 0), ("b", 0)] * 10


def dollars(said):
    return [Decimal(amount.replace(",", "")) for amount in re.findall(r"\$([\d,.]+\d)", said)]


def test_dry_run_needs_no_key_and_writes_nothing(shell, folder):
    Path("in.csv").write_text(column_of(*["word " * 4000 + str(number) for number in range(10)]))
    command = ["map", "in.csv", "-o", "out.csv", "-p", "Sort: {text}", "-m", "openai:gpt-5.4", "--dry-run"]
    status, full, said = shell(*command, "--cache", "cache.db")
    assert (status, said) == (0, "") and "Sort: word" in full and "10 to send" in full and "no limit" in full
    tokens = int(re.search(r"about ([\d,]+) tokens", full)[1].replace(",", ""))
    assert 40_000 < tokens < 70_000
    assert dollars(full)[0] == pytest.approx(tokens * Decimal("2.5") / 10**6, abs=Decimal("0.0001"))

    for_input, for_output, at_most = dollars(shell(*command, "--batch", "--max-output-tokens", "200")[1])
    assert [for_input * 2, for_output * 2] == pytest.approx(dollars(full), abs=Decimal("0.0002"))
    assert at_most == pytest.approx(for_input + 2 * for_output, abs=Decimal("0.0002"))
    assert [path.name for path in folder.iterdir()] == ["in.csv"] and not (folder.parent / "data").exists()


def test_dry_run_counts_repeats_as_the_run_does(run_map, server):
    said = run_map(column_of(*"abaab"), "--dry-run")[1]
    assert "5 to send" in said and "3 of those repeat another" in said
    said = run_map(None, "--dry-run", "--cache", "cache.db")[1]
    assert "2 to send" in said and "3 more repeat" in said and "Done" not in said
    run_map(None, "--cache", "cache.db")
    assert len(server.requests) == 2


def test_dry_run_counts_what_is_left_and_admits_an_unknown_price(run_map, server):
    unlisted = ["-m", "openai-chat:unlisted"]
    run_map("id,text\n1,a", *unlisted)
    status, said = run_map("id,text\n1,a\n2,b\x1b\n3,", *unlisted, "--dry-run")
    assert status == 0 and "request for line 3" in said and "\x1b" not in said and len(server.requests) == 1
    assert (
        "1 to send" in said and "Done:    1" in said and "Refused: 1" in said and "Cost:    unknown" in said
    )
