import json
from dataclasses import fields
from importlib.metadata import version
from typing import Unpack

import typer
from hypothesis import given, strategies
from typer.testing import CliRunner

from spotting.options import Options, OptionValues
from spotting_jobs import cli, terminal
from spotting_jobs.commands.options import with_reading_options


@given(strategies.text())
def test_escaped_text_is_one_line_without_control_characters(text):
    shown = terminal.escaped(f"<{text}>")
    assert len(shown.splitlines()) == 1 and not any(ord(one) < 32 or 127 <= ord(one) < 160 for one in shown)


def test_tables_notes_and_json_show_escape_codes_and_keep_other_text(capsys):
    text = "café 東京\x1b[2J\x9b\n\u2028"
    terminal.print_json(text)
    terminal.print_table([{"label": text}])
    terminal.note(text)
    printed = capsys.readouterr()
    line, _, row = printed.out.splitlines()
    assert json.loads(line) == text and line.isprintable()
    assert row.strip() == printed.err.strip() == r"café 東京\x1b[2J\x9b\n\u2028"


def test_the_version():
    assert CliRunner().invoke(cli.app, ["--version"]).stdout == f"spotting {version('spotting')}\n"


def test_each_reading_option_is_a_flag_and_a_keyword(tmp_path):
    app, given_options = typer.Typer(), {}

    @app.command()
    @with_reading_options
    def command(name: str, **options: Unpack[OptionValues]) -> None:
        given_options.update(options)

    (words := tmp_path / "words.txt").write_text("a\nb\n")
    assert CliRunner().invoke(app, ["x", "--cropped", "--min-score=0.5", f"--lexicon={words}"]).exit_code == 0
    assert list(given_options) == [option.name for option in fields(Options)] == list(OptionValues.__annotations__)
    stated = {name: value for name, value in given_options.items() if value is not None}
    assert stated == {"cropped": True, "min_score": 0.5, "lexicon": ["a", "b"]}
