"""The one rule for replacing files, and the one writer."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from datasets_on_disk import files_in
from plap import PlapError
from plap.files import Destination, OutputFile


def destination(**options):
    def is_ours(path):
        return path.read_text().startswith("ours")

    return Destination(folder=Path("out"), what="our output", names=["parts", "index"], is_ours=is_ours, **options)


def write(target, **files):
    with target.draft() as draft:
        (draft / "parts").mkdir()
        for name, text in files.items():
            (draft / name.replace("_", "/")).write_text(text)


def test_earlier_output_is_replaced_whole_and_neighbours_stay():
    write(destination(), parts_a="ours", parts_b="ours", index="ours 1")
    Path("out/notes").write_text("mine")
    write(destination(), parts_a="ours too", index="ours 2")
    assert files_in("out") == {"parts/a": b"ours too", "index": b"ours 2", "notes": b"mine"}
    with pytest.raises(PlapError, match="--overwrite"):
        destination(overwrite=False).check()


def test_a_file_that_appears_during_the_job_is_not_lost():
    with pytest.raises(PlapError, match=r"other files(.|\n)*index"), destination().draft() as draft:
        (draft / "index").write_text("ours")
        Path("out/index").write_text("mine")
    assert files_in("out") == {"index": b"mine"}


def test_a_second_writer_is_refused():
    with destination().draft() as draft:
        (draft / "index").write_text("ours")
        with pytest.raises(PlapError, match="Another process is writing"):
            write(destination(), index="ours, later")
    assert files_in("out") == {"index": b"ours"}


def test_a_full_disk_leaves_the_earlier_output(monkeypatch):
    write(destination(), index="ours 1")

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(PlapError, match="Free some space"):
        write(destination(), index="ours 2")
    assert files_in("out") == {"index": b"ours 1"}


def test_an_empty_file_may_be_replaced_and_a_link_to_nothing_may_not():
    Path("empty").touch()
    assert OutputFile("empty", "a table", lambda path: False).save(b"new").read_bytes() == b"new"
    Path("link").symlink_to("unmounted/disk")
    with pytest.raises(PlapError, match="is not a table"):
        OutputFile("link", "a table", lambda path: True)
    with pytest.raises(PlapError, match="is a file"):
        OutputFile("empty/inner/table", "a table", lambda path: True)


def test_writers_of_one_file_take_turns():
    def save_often(text):
        for _ in range(30):
            OutputFile("table", "a table", lambda path: True).save(text)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(save_often, [b"a" * 999, b"b" * 999, b"c" * 999]))
    assert len(set(Path("table").read_bytes())) == 1
