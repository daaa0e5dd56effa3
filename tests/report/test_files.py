"""Saved profiles, and what all the writers share."""

import codecs
import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilepad as tp
from tests.damage import damaged
from tests.report.samples import KINDS, layers, sample
from tilepad.errors import FileError, FormatError
from tilepad.report.rows import scope_rows, variable_rows


@pytest.fixture
def path(tmp_path):
    return tmp_path / "profile.json"


@pytest.fixture
def saved(path):
    sample("overlapping IPUs").save(path)
    return path


@pytest.mark.parametrize("kind", KINDS)
def test_a_profile_loads_back_equal_and_says_the_same(path, kind):
    profile = sample(kind)
    profile.save(path)
    loaded = tp.Profile.load(str(path))
    assert loaded == profile != sample(KINDS[KINDS.index(kind) - 1])
    assert (str(loaded), loaded.explain()) == (str(profile), profile.explain())
    np.testing.assert_array_equal(loaded.peak_bytes, profile.peak_bytes, strict=True)
    document = json.loads(path.read_bytes())
    assert (document["format"], document["version"]) == ("tilepad profile", 3)


@pytest.mark.parametrize("name", ['"\\\n\0', "名前 🙂", "\udc80"], ids=ascii)
def test_any_name_survives(path, name):
    tp.simulate(layers(name=name)).save(path)
    assert tp.Profile.load(path).steps[0].name == name


def test_a_byte_order_mark_and_windows_line_ends_are_read(saved):
    text = json.dumps(json.loads(saved.read_bytes()), indent=1).replace("\n", "\r\n")
    saved.write_bytes(codecs.BOM_UTF8 + text.encode() + b"\r\n")
    assert tp.Profile.load(saved) == sample("overlapping IPUs")


def test_a_file_whose_keys_were_sorted_is_read(saved):
    """JSON's objects have no order, and `jq -S` and databases change it."""
    saved.write_text(json.dumps(json.loads(saved.read_bytes()), sort_keys=True))
    assert tp.Profile.load(saved) == sample("overlapping IPUs")


def test_a_newer_file_says_to_upgrade(saved):
    saved.write_text(json.dumps({"format": "tilepad profile", "version": 4, "changed": []}))
    with pytest.raises(FormatError, match=r"profile\.json.*version 4.*upgrade"):
        tp.Profile.load(saved)


def test_a_truncated_file_is_called_damaged(saved):
    whole = saved.read_bytes().rstrip()
    for size in [*range(0, len(whole), 101), len(whole) - 1]:
        saved.write_bytes(whole[:size])
        with pytest.raises(FormatError, match=r"profile\.json.*damaged"):
            tp.Profile.load(saved)


@pytest.mark.parametrize(
    "content",
    [b"[]", b"null", b"{}", b'{"traceEvents": []}', b"\x89PNG\r\n\x1a\n", b"[" * 100_000],
    ids=["list", "null", "object", "trace", "picture", "deep"],
)
def test_a_file_of_another_kind_is_refused_by_name(path, content):
    path.write_bytes(content)
    with pytest.raises(FormatError, match=r"profile\.json"):
        tp.Profile.load(path)


@pytest.mark.parametrize(
    "edit",
    [
        lambda data: data.update(cycles=data["cycles"] + 1),
        lambda data: data.update(cycles=str(data["cycles"])),
        lambda data: data.pop("steps"),
        lambda data: data["bytes_sent"].pop(),
        lambda data: data.update(bytes_sent=[0.5] * 8),
        lambda data: data["target"].update(ipus=3),
        lambda data: data["steps"][0].update(spans=[]),
    ],
    ids=["cycles", "text", "no steps", "short array", "fractions", "target", "no spans"],
)
def test_figures_that_disagree_are_called_damaged(saved, edit):
    document = json.loads(saved.read_bytes())
    edit(document["profile"])
    saved.write_text(json.dumps(document))
    with pytest.raises(FormatError, match="damaged"):
        tp.Profile.load(saved)


def test_a_mean_of_no_cycles_is_refused_or_can_be_explained(saved):
    document = json.loads(saved.read_bytes())
    document["profile"]["steps"][0]["bottleneck"]["mean_cycles"] = 0
    saved.write_text(json.dumps(document))
    with contextlib.suppress(FormatError):
        assert "'long'" in tp.Profile.load(saved).explain()


def test_random_damage_gives_a_tilepad_error_or_a_profile_that_can_be_read(saved, tmp_path):
    whole, refused, crashes = saved.read_bytes(), 0, {}
    for seed in range(500):
        saved.write_bytes(damaged(whole, seed))
        try:
            profile = tp.Profile.load(saved)
            profile.explain()
            if details := profile.details:
                variable_rows(details.variables), scope_rows(profile.steps, 1), details.live(0, 0)
            profile._repr_html_()
            profile.save_trace(tmp_path / "trace.json")
        except tp.TilepadError:
            refused += 1
        except Exception as error:
            crashes[seed] = repr(error)
    assert crashes == {}
    assert refused > 300


@pytest.mark.parametrize("name", ["absent.json", ".", "a\0b"], ids=ascii)
def test_what_cannot_be_read_is_a_file_error(tmp_path, name):
    with pytest.raises(FileError, match="cannot read"):
        tp.Profile.load(tmp_path / name)


WRITERS = {
    "profile": lambda path: sample("no steps").save(path),
    "trace": lambda path: sample("no steps").save_trace(path),
    "mappings": lambda path: tp.save_mappings(path, {}),
}
every_writer = pytest.mark.parametrize("write", WRITERS.values(), ids=list(WRITERS))


@every_writer
def test_a_write_replaces_the_file_whole_and_keeps_its_permissions(path, write):
    path.write_text("old" * 10_000)
    path.chmod(0o640)
    with path.open() as reader:
        write(path)
        assert reader.read() == "old" * 10_000
    assert isinstance(json.loads(path.read_bytes()), dict)
    assert (os.listdir(path.parent), path.stat().st_mode & 0o777) == ([path.name], 0o640)


@every_writer
def test_a_write_goes_through_a_symbolic_link(tmp_path, path, write):
    link = tmp_path / "latest.json"
    link.symlink_to(path)
    write(link)
    assert link.is_symlink()
    assert json.loads(path.read_bytes())


@every_writer
@pytest.mark.parametrize("name", ["absent/out.json", "folder", "a\0b"], ids=ascii)
def test_what_cannot_be_written_is_a_file_error_and_leaves_nothing(tmp_path, write, name):
    (tmp_path / "folder").mkdir()
    with pytest.raises(FileError, match="cannot write"):
        write(tmp_path / name)
    assert list(tmp_path.rglob("*")) == [tmp_path / "folder"]


@every_writer
def test_ctrl_c_just_before_the_end_leaves_the_old_file_and_no_draft(path, write, monkeypatch):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    path.write_text("old")
    monkeypatch.setattr(os, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write(path)
    assert (path.read_text(), os.listdir(path.parent)) == ("old", [path.name])


def test_a_disk_that_fills_part_way_leaves_the_old_file_and_no_draft(saved):
    pytest.importorskip("resource")
    before = saved.read_bytes()
    script = """
import resource, sys, tilepad as tp
profile = tp.Profile.load(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
for write in (profile.save, profile.save_trace):
    try:
        write(sys.argv[1])
    except tp.errors.FileError as error:
        print(error)
"""
    command, root = [sys.executable, "-B", "-c", script, saved], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True)
    assert done.stdout.count("cannot write") == 2
    assert (saved.read_bytes(), os.listdir(saved.parent)) == (before, [saved.name])


def test_a_named_pipe_is_not_replaced_by_a_file(path):
    """As with `--trace >(gzip)` or /dev/stdout. Either writing to it or refusing will do."""
    os.mkfifo(path)
    reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        with contextlib.suppress(FileError):
            sample("no steps").save_trace(path)
    finally:
        os.close(reader)
    assert path.is_fifo()
