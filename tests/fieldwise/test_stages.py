"""The layout of `output`, stage keys, typed manifests and error reports."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from deltalake import DeltaTable

from fieldwise.errors import DamagedError, ErrorReport, FieldwiseError, GateError, InputError, NotReadyError
from fieldwise.store import layout, storage
from fieldwise.store.manifests import Manifest, read_manifest, write_manifest
from fieldwise.store.records import omitted_if_none
from fieldwise.store.releases import Shortfall, change_releases, read_releases
from fieldwise.store.small_tables import SmallTable
from fieldwise.store.stages import Stage
from fieldwise.store.verdicts import Verdict, read_verdict, store_verdict
from tests.helpers import ROOT


class Fourth(Manifest):
    FORMAT_VERSION = 4

    rows: int


class Fifth(Fourth):
    FORMAT_VERSION = 5

    note: str | None = omitted_if_none()


def test_a_manifest_stores_and_checks_its_own_formats_version(tmp_path):
    write_manifest(str(tmp_path), Fifth(rows=3))

    assert json.loads((tmp_path / "_manifest.json").read_text()) == {"format_version": 5, "rows": 3, "file_sizes": {}}
    assert read_manifest(str(tmp_path), Fifth) == Fifth(rows=3)
    with pytest.raises(InputError, match="has format 5, but this version of Fieldwise reads up to 4"):
        read_manifest(str(tmp_path), Fourth)


def test_an_older_format_opens_with_the_defaults_of_newer_keys(tmp_path):
    write_manifest(str(tmp_path), Fourth(rows=3))

    assert read_manifest(str(tmp_path), Fifth) == Fifth(rows=3, note=None)


@pytest.mark.parametrize("keys", [{}, {"rows": "many"}, {"rows": 3, "file_sizes": [1]}])
def test_a_result_whose_manifest_does_not_validate_is_not_reused(tmp_path, keys):
    stage = Stage(str(tmp_path), layout.DAYS, "input")
    with stage.attempt() as folder:
        Path(folder, "_manifest.json").write_text(json.dumps({"format_version": 4, **keys}))

    assert stage.reuse(lambda folder: read_manifest(folder, Fourth)) is None


def test_a_manifest_that_does_not_validate_is_named_with_its_key():
    with pytest.raises(DamagedError, match=r"some\.json is damaged.*`rows`"):
        Fourth.from_json(b'{"format_version": 4}', "some.json")


def test_a_new_revision_is_computed_again_and_a_new_format_is_not(tmp_path):
    stage = Stage(str(tmp_path), layout.DAYS, "input")
    with stage.attempt() as folder:
        write_manifest(folder, Fourth(rows=3))

    assert stage.first_finished(lambda folder: read_manifest(folder, Fifth)) == folder
    assert Stage(str(tmp_path), replace(layout.DAYS, revision=2), "input").first_finished() is None


def test_a_record_gives_the_same_key_as_its_json():
    document = {"value": 0.5, "variance": 0.1, "since": 1, "limit": 0}

    assert storage.digest({"auc": Shortfall(**document)}) == storage.digest({"auc": document})


def test_clean_covers_every_kind_and_removes_it_before_what_it_is_made_from():
    declared = {kind for kind in vars(layout).values() if isinstance(kind, layout.ResultKind)}

    assert declared == {*layout.RESULT_KINDS, layout.SHARD_GATES, layout.FORMAT_1_SHARD_GATE}
    for kind in layout.RESULT_KINDS:
        if kind.made_from:
            assert layout.RESULT_KINDS.index(kind) < layout.RESULT_KINDS.index(kind.made_from.kind)


def test_every_name_that_the_layout_gives_is_known_again_with_its_key():
    key = "0123456789abcdef"
    locations = [
        layout.new_attempt_name(key),
        layout.checkpoint_file("out", key),
        layout.npz_checkpoint_file("out", key),
        layout.curves_folder("out", "knots_dnn_seed0", key),
    ]

    assert {layout.key_in_name(Path(location).name) for location in locations} == {key}
    assert layout.is_generated_name(Path(layout.new_failures_folder("out")).name)
    assert not layout.is_generated_name("notes.txt")


def test_a_verdict_finds_its_data_docs_after_a_move(tmp_path):
    verdict = Verdict(passed=True, failed_fields=[], causes={}, rows_checked=3, data_docs=f"{tmp_path}/a/index.html")
    store_verdict(f"{tmp_path}/a", verdict)

    (tmp_path / "a").rename(tmp_path / "b")

    assert read_verdict(f"{tmp_path}/b").data_docs == f"{tmp_path}/b/index.html"


def test_a_count_that_format_1_lacks_stays_absent_when_the_releases_are_written_again(tmp_path):
    table = shutil.copytree(ROOT / "tests/formats/1/output/current", tmp_path / "current")
    (before,) = SmallTable.open(str(table)).rows()

    change_releases(str(tmp_path), lambda releases: [replace(releases[0], forced=True)])

    (after,) = SmallTable.open(str(table)).rows()
    assert (after["forced"], after["days"]) == (True, before["days"])


@pytest.mark.parametrize("change", [{"status": "lost"}, {"days": "{"}, {"days": '{"2026-03-02": {}}'}])
def test_a_release_that_does_not_validate_is_damage(tmp_path, change):
    table = shutil.copytree(ROOT / "tests/formats/2/output/current", tmp_path / "current")
    DeltaTable(table).update(new_values=change)

    with pytest.raises(DamagedError, match="current is damaged"):
        read_releases(str(tmp_path))


@pytest.mark.parametrize(
    "error", [FieldwiseError("a"), InputError("b"), NotReadyError("c"), GateError("d", Fourth(rows=3))], ids=str
)
def test_an_error_reaches_another_process_as_it_was(error):
    sent = json.dumps(error.report().to_document())

    received = ErrorReport.from_document(json.loads(sent)).to_error()

    assert (type(received), received.report()) == (type(error), error.report())
