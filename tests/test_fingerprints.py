"""Fingerprints, and their use in locking an output directory."""

import functools
import hashlib
import importlib
import json
import os
import sys

import pytest

from wayfare.errors import InputError
from wayfare.utils import fingerprints
from wayfare.utils.fingerprints import fingerprint_options, fingerprint_path, fingerprint_source, hash_file
from wayfare.utils.output_directory import (
    InputVersion,
    create_draft_directory,
    lock_output_directory,
    read_input_versions,
)
from wayfare.utils.terminal import escape_line, escape_surrogates, escape_text


def write_files(root, contents):
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_large_file_is_read_once_and_again_after_an_edit_that_keeps_size_and_mtime(tmp_path, monkeypatch):
    monkeypatch.setenv("WAYFARE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(fingerprints, "_TIMESTAMP_RESOLUTION_NS", 0)
    path = tmp_path / "weights"
    content = bytearray(3 << 20)
    path.write_bytes(content)
    status = path.stat()
    expected = hashlib.sha256(content).hexdigest()[:32]
    assert hash_file(path) == expected
    with monkeypatch.context() as patch:
        patch.setattr(fingerprints, "_hash_content", None)
        assert hash_file(path) == expected
    content[1_234_567] = 1
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_bytes(content)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert hash_file(path) == hashlib.sha256(content).hexdigest()[:32]


def test_directory_fingerprint_follows_links_and_skips_hidden_files(tmp_path):
    write_files(tmp_path, {"model/a/b.json": "1", "model/.git/HEAD": "2", "blob": "3"})
    (tmp_path / "model/weights").symlink_to(tmp_path / "blob")
    (tmp_path / "model/cycle").symlink_to(tmp_path / "model")
    assert fingerprint_path("model", tmp_path / "model").keys() == {"model/a/b.json", "model/weights"}


def test_options_fingerprint_covers_nested_paths_and_not_the_output(tmp_path):
    write_files(tmp_path, {"w.npy": "1", "out/log": "2"})
    options = {
        "a": [{"b": str(tmp_path / "w.npy")}],
        "log": str(tmp_path / "out"),
        "separator": ".",
        "text": "x" * 5000,
        "nul": "\0",
        "n": 1,
    }
    assert list(fingerprint_options("options", options, [tmp_path / "out"])) == ["options.a.0.b (w.npy)"]


def test_source_fingerprint_follows_the_users_imports_only(tmp_path, monkeypatch):
    agent_source = (
        "import json, numpy, wayfare\nfrom . import base\nclass A(base.B):\n def act(self):\n  import fp_lazy"
    )
    sources = {
        "fp_package/__init__.py": "",
        "fp_package/agent.py": agent_source,
        "fp_package/base.py": "class B: pass",
        "fp_package/unused.py": "",
        "fp_lazy.py": "from fp_namespace.inner.deep import VALUE\nimport fp_absent",
        "fp_namespace/inner/deep.py": "VALUE = 1",
    }
    write_files(tmp_path, sources)
    monkeypatch.syspath_prepend(tmp_path)
    agent_class = importlib.import_module("fp_package.agent").A
    before = fingerprint_source(agent_class)
    expected = {"fp_package", "fp_package.agent", "fp_package.base", "fp_lazy", "fp_namespace.inner.deep"}
    assert before.keys() == {f"source of {name}" for name in expected}
    assert "fp_lazy" not in sys.modules
    assert fingerprint_source(agent_class()) == fingerprint_source(functools.partial(agent_class)) == before
    write_files(tmp_path, {"fp_namespace/inner/deep.py": "VALUE = 2"})
    assert fingerprint_source(agent_class) != before
    assert fingerprint_source(InputError, json.dumps) == {}


def test_class_without_a_file_is_hashed_by_its_code():
    def fingerprint_cell(action):
        namespace = {"__name__": "notebook"}
        exec(f"class A:\n def act(self, observation): return {action}", namespace)
        return fingerprint_source(namespace["A"])

    assert fingerprint_cell(1) == fingerprint_cell(1) != fingerprint_cell(2)


def claim_directory(directory, weights, completed_count=3, request=None, **options):
    options |= {"fingerprint": weights and {"weights": weights}, "count_completed": lambda: completed_count}
    with lock_output_directory(
        directory / "run.json", request or {"version": 1, "seed": 0}, "run", **options
    ) as stored:
        return stored


def test_changed_fingerprint_is_refused_unless_allowed(tmp_path):
    claim_directory(tmp_path, "a")
    claim_directory(tmp_path, "b", completed_count=0)
    with pytest.raises(InputError, match=r"weights has changed.*--overwrite.*--allow-changes"):
        claim_directory(tmp_path, "c", overwrite=False, allow_changes=False)
    claim_directory(tmp_path, "c", allow_changes=True)
    claim_directory(tmp_path, "c")
    assert read_input_versions(tmp_path) == [InputVersion(0, {"weights": "b"}), InputVersion(3, {"weights": "c"})]
    claim_directory(tmp_path, "b")
    assert read_input_versions(tmp_path) == [InputVersion(0, {"weights": "b"})]


def test_directory_without_fingerprint_is_migrated_and_adopts_one(tmp_path):
    claim_directory(tmp_path, None, request={"version": 0, "seed": 0})
    assert claim_directory(tmp_path, "a", migrate=lambda stored: stored | {"version": 1})["version"] == 1
    assert read_input_versions(tmp_path) == [InputVersion(0, None), InputVersion(3, {"weights": "a"})]
    with pytest.raises(InputError, match="weights has changed"):
        claim_directory(tmp_path, "b", migrate=lambda stored: stored | {"version": 1})


def test_overwrite_deletes_only_outputs(tmp_path):
    claim_directory(tmp_path, "a")
    write_files(tmp_path, {"records/1": "", "notes.txt": ""})
    with pytest.raises(InputError, match="would delete the input"):
        claim_directory(tmp_path, "b", overwrite=True, outputs=["records"], inputs=[tmp_path / "records/1"])
    assert (tmp_path / "records/1").exists()
    claim_directory(tmp_path, "b", request={"version": 1, "seed": 1}, overwrite=True, outputs=["records"])
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"run.json", "fingerprints.json", "notes.txt"}
    assert read_input_versions(tmp_path) == [InputVersion(0, {"weights": "b"})]


@pytest.mark.parametrize("name", ["run.json", "other.json"])
def test_overwrite_refuses_another_programs_directory(tmp_path, name):
    write_files(tmp_path, {name: '{"version": 1, "status": "done"}', "records/1": ""})
    with pytest.raises(InputError, match="Wayfare run"):
        claim_directory(tmp_path, "a", overwrite=True, outputs=["records"])
    assert (tmp_path / "records/1").exists()


def test_stale_drafts_are_removed_and_live_ones_kept(tmp_path):
    write_files(tmp_path, {".partabcd1234/.lock": "", ".a.json.99999999.part": "", ".partners": ""})
    with create_draft_directory(tmp_path) as first, create_draft_directory(tmp_path) as second:
        assert first.is_dir()
        assert second.is_dir()
    assert [path.name for path in tmp_path.iterdir()] == [".partners"]


def test_control_codes_and_surrogates_are_escaped():
    assert escape_text("é\x1b[2J\r\x9b\ud800\n") == "é\\x1b[2J\\r\\x9b\\ud800\n"
    assert escape_line("a\nb") == "a\\nb"
    assert escape_surrogates("é\x1b\udc80") == "é\x1b\\udc80"
