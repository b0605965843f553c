"""`wayfare bench` reports every case. How fast they are is for benchmarks to say."""

import json

import pytest

from wayfare.cli import main


def test_a_table_or_json(data, capsys):
    command = ["bench", "--data", str(data), "--scenes", "scan_small", "--seconds", "0.02", "--slots", "1", "3"]
    main([*command, "--cases", "16x12", "none", "expert", "--json"])
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [(row["case"], row["slots"]) for row in rows] == [
        (c, n) for c in ("16x12", "none", "expert") for n in (1, 3)
    ]
    assert all(row["embedded"]["steps_per_second"] > 0 for row in rows)
    main(["bench", "--seconds", "0.02", "--cases", "none"])
    assert "embedded steps/s" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="640x480"):
        main([*command, "--cases", "big"])
