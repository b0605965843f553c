import re

import pytest

from wayfare.cli import main


def get_help(capsys, *arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(arguments)
    assert exit_info.value.code == 0
    return capsys.readouterr().out


@pytest.mark.parametrize(("command", "split"), [("eval", "val_unseen"), ("collect", "train")])
def test_grouped_help_lists_every_flag_with_common_options_first(capsys, command, split):
    short_help = get_help(capsys, command, "--help")
    full_help = get_help(capsys, command, "--help-all")
    accepted_flags = set(re.findall(r"^\W (--\w[\w.-]+)", full_help, re.MULTILINE))
    listed_flags = set(re.findall(r"--[\w.-]+", short_help))
    assert listed_flags == accepted_flags | {"--help-all", "--num-envs"}
    assert short_help.index("--task") < short_help.index("--backend") < short_help.index("--vlm.model")
    assert f"(default: {split})" in short_help
    assert len(short_help.splitlines()) < 70
