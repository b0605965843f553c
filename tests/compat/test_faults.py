"""Exit statuses, signals, and the death of either side of `wayfare exec`."""

import signal
import subprocess
import sys

import pytest

from wayfare.cli import main


@pytest.mark.parametrize(
    ("command", "expected_status"),
    [
        (["sh", "-c", 'exit "$1"', "--help", "7"], 7),
        (["sh", "-c", "kill -PIPE $$"], -signal.SIGPIPE),
        (["wayfare-missing-program"], 127),
    ],
)
def test_exit_status_passes_through(command, expected_status):
    assert subprocess.run([sys.executable, "-m", "wayfare", "exec", "--", *command]).returncode == expected_status


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [(["python"], "must follow `--`"), (["--habitat-version", "9", "--", "true"], "habitat_version must be")],
)
def test_invalid_arguments_are_named(arguments, expected):
    with pytest.raises(SystemExit, match=expected):
        main(["exec", *arguments])


def test_engine_death_fork_and_client_death(run_script):
    stderr = run_script(
        """
        pathfinder = create_simulator().pathfinder
        point = pathfinder.get_random_navigable_point()
        habitat_sim._engine.call_engine.__self__._child.process.kill()
        assert "engine process was killed" in get_error(pathfinder.is_navigable, point)
        assert pathfinder.is_navigable(point)
        pid = os.fork()
        if pid == 0:
            sys.exit(not pathfinder.is_navigable(point))
        assert os.waitpid(pid, 0)[1] == 0 and pathfinder.is_navigable(point)
        os.kill(os.getpid(), 9)
        """,
        expected_status=-signal.SIGKILL,
        subprocess=True,
    )
    assert "Traceback" not in stderr
