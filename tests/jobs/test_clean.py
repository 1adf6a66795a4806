"""`clean` beside other jobs, links and storage errors. The data is synthetic."""

import builtins
import errno
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from benchmarks.synthetic import click_log
from fieldwise import InputError, Scorer
from fieldwise.config.loading import load_config
from fieldwise.errors import FieldwiseError
from fieldwise.shards.table import Shards
from fieldwise.store import lease_files, leases, storage
from fieldwise.store.manifests import check_whole
from fieldwise.store.releases import Shortfall, change_releases, current_of, read_releases
from fieldwise.store.small_tables import SmallTable
from fieldwise.store.stages import Stage
from fieldwise.store.storage_errors import accessing
from jobs.workspace import Workspace
from tests.helpers import QUICK, run_job, snapshot_of, write_config

ROWS = click_log(3000, numeric=3, categorical=1)
SETTINGS = {"label": "clicked", "numeric": ["n?"], "categorical": ["c0"], **QUICK}
FIRST, SECOND = ["train.epochs=4"], ["train.epochs=5"]
CANDIDATE = ["train.epochs=8", "metrics.slices=[c0]"]  # with shards of its own
THREE_DAYS = 3 * 86_400

pytestmark = pytest.mark.slow  # all share three trained models

load_config_once = cache(load_config)


def manifest_of(folder):
    return json.loads((folder / "_manifest.json").read_text())


class Project:
    """Two releases, and a candidate that has passed its gates. Its files are three days old."""

    def __init__(self, config, output, bundles):
        self.config, self.output, self.names = config, output, bundles
        self.first, self.second, self.candidate = (output / "bundles" / name for name in bundles)

    def copy_to(self, output, copy_file=os.link):
        """Hard links will do, since no job changes a file in place."""
        shutil.rmtree(output, ignore_errors=True)
        shutil.copytree(self.output, output, copy_function=copy_file)
        return Project(self.config, output, self.names)

    def job(self, name, *overrides, **arguments):
        """Run a command without reading its config again, since these tests run thousands."""
        config = load_config_once(self.config, (f"output={self.output}", *overrides))
        with Workspace(config) as workspace:
            return import_module(f"jobs.commands.{name}").run(workspace, **arguments).to_document()

    def clean(self, **arguments):
        return self.job("clean", **{"keep": 1, "hours": 0} | arguments)

    def current(self):
        return self.output / current_of(read_releases(str(self.output))).bundle

    def candidate_shards(self):
        model = manifest_of(self.candidate)["trained"]
        return self.output / manifest_of(self.output / model)["shards"]

    def check_current_is_whole(self):
        """It serves, and has all that is needed to audit and continue it."""
        release = current_of(read_releases(str(self.output)))
        scores = Scorer.current(self.output, threads=1).predict(ROWS.slice(0, 5))
        assert np.all((scores > 0) & (scores < 1))
        assert (self.output / release.report).is_file()
        check_whole(str(self.output / release.model))
        Shards.open(self.output / manifest_of(self.output / release.model)["shards"]).check_files()


def age(folder):
    then = time.time() - THREE_DAYS
    for path in [folder, *folder.rglob("*")]:
        os.utime(path, (then, then), follow_symlinks=False)


@pytest.fixture(scope="module")
def original(spark, tmp_path_factory):
    config = write_config(tmp_path_factory.mktemp("clean"), source=ROWS, **SETTINGS)
    results = [run_job("run", config, *settings) for settings in (FIRST, SECOND)]
    results.append(run_job("run", config, *CANDIDATE, no_publish=True))
    assert [(result["passed"], result["published"]) for result in results] == [(True, True)] * 2 + [(True, False)]
    output = config.with_name("out")
    for data_docs in list(output.glob("**/gx")):  # most of the files, and slow to copy
        shutil.rmtree(data_docs)
    age(output)
    return Project(config, output, [Path(result["bundle"]).name for result in results])


@pytest.fixture
def project(original, tmp_path):
    return original.copy_to(tmp_path / "out", shutil.copy2)


@contextmanager
def before_each_storage_call(hook):
    """`hook` gets the location and the action. Calls that it makes itself pass straight through."""
    commit = SmallTable.replace
    inside = threading.local()

    def notify(location, action):
        if not getattr(inside, "hook", False):
            inside.hook = True
            try:
                hook(location, action)
            finally:
                inside.hook = False

    def hooked_accessing(location, action="read"):
        notify(location, action)
        return accessing(location, action)

    def hooked_replace(table, rows):
        notify(table.location, "commit")
        return commit(table, rows)

    with pytest.MonkeyPatch.context() as patch:
        for module in (storage, storage.files, storage.listing):
            patch.setattr(module, "accessing", hooked_accessing)
        patch.setattr(SmallTable, "replace", hooked_replace)
        yield


class RebuildingError(Exception):
    """The job has given way to `clean`, and begins to build a result again."""


def outcome_of(job, project):
    """A job may lose to `clean`, but must say so. Building again is cut short here, to save time."""
    try:
        job(project)
    except RebuildingError:
        return "gave way"
    except InputError as error:
        assert any(cause in str(error) for cause in ("is not a bundle", "has removed release")), error  # noqa: PT017
        return "gave way"
    except FieldwiseError as error:
        assert any(cause in str(error) for cause in ("is removing", "changed the releases")), error  # noqa: PT017
        return "gave way"
    return "done"


@pytest.fixture
def without_rebuilding(original, monkeypatch):
    def refuse(*arguments, **options):
        raise RebuildingError

    monkeypatch.setattr(Stage, "attempt", refuse)
    monkeypatch.setattr("jobs.stages.shards._write", refuse)
    monkeypatch.setattr("training.runs.Run.training", refuse)


JOBS = {
    "run": (lambda project: project.job("run", *CANDIDATE), "candidate"),
    "promote": (lambda project: project.job("promote", *CANDIDATE, bundle=str(project.candidate)), "candidate"),
    "rollback": (lambda project: project.job("rollback", to=1), "first"),
}


def paths_below(folder):
    """Every file and folder. Jobs change no file in place, so their names tell all that has changed."""
    return {f"{parent}/{name}" for parent, folders, files in os.walk(folder) for name in folders + files}


class Interruption:
    """A hook that runs all of `inner` just before the outer job's storage call number `step`."""

    def __init__(self, project, inner, step):
        self.project = project
        self.inner = inner
        self.step = step
        self.calls = []
        self.result = None
        self.changed = None  # the paths that `inner` made or removed

    def __call__(self, location, action):
        if not location.startswith(str(self.project.output)):
            return
        if len(self.calls) == self.step:
            before = paths_below(self.project.output)
            self.result = self.inner(self.project)
            self.changed = before ^ paths_below(self.project.output)
        self.calls.append((location, action))

    def next_step(self):
        """Return the next step at which the interruption could end differently.

        A read of something that `inner` leaves alone gives the same answer before and after it, and `inner` cannot
        tell whether it was made. So only a move past a write, or past a read of what has changed, makes a new case.
        """
        for step in range(self.step, len(self.calls)):
            location, action = self.calls[step]
            if action != "read" or any(path.startswith(location.rstrip("/")) for path in self.changed):
                return step + 1
        return len(self.calls)


def interleavings(original, folder, outer, inner):
    """Run all of `inner` between two storage calls of `outer`, in every distinct way, each on a fresh project.

    Yields the project, and the results of `outer` and of `inner`.
    """
    step = 0
    while True:
        interruption = Interruption(original.copy_to(folder / "out"), inner, step)
        with before_each_storage_call(interruption):
            outer_result = outer(interruption.project)
        if interruption.changed is None:  # `outer` has fewer calls
            return
        yield interruption.project, outer_result, interruption.result
        step = interruption.next_step()


@pytest.mark.usefixtures("without_rebuilding")
@pytest.mark.parametrize("paused", ["clean", "job"])
@pytest.mark.parametrize("name", JOBS)
def test_the_current_release_is_whole_wherever_clean_and_a_job_meet(original, tmp_path, name, paused):
    job, published = JOBS[name]
    try_job = partial(outcome_of, job)
    if paused == "clean":
        meetings = interleavings(original, tmp_path, Project.clean, try_job)
        outcomes = ((project, outcome) for project, _, outcome in meetings)
    else:
        meetings = interleavings(original, tmp_path, try_job, Project.clean)
        outcomes = ((project, outcome) for project, outcome, _ in meetings)
    seen = set()

    for project, outcome in outcomes:
        seen.add(outcome)
        project.check_current_is_whole()
        assert project.current() == (getattr(project, published) if outcome == "done" else project.second)
        assert not list(project.output.glob("leases/*"))

    assert "gave way" in seen
    assert "done" in seen or (name, paused) == ("rollback", "job")  # it loses to any `clean` before its commit


@pytest.mark.usefixtures("without_rebuilding")
def test_the_current_release_is_whole_when_clean_and_a_job_take_turns_at_random(original, tmp_path):
    for seed in range(18):
        project = original.copy_to(tmp_path / "out")
        job, published = list(JOBS.values())[seed % len(JOBS)]
        turns = RandomTurns(seed, project.output)

        with before_each_storage_call(turns.step), ThreadPoolExecutor(2) as pool:
            cleaning = pool.submit(turns.play, project.clean)
            outcome = pool.submit(turns.play, outcome_of, job, project).result()
            cleaning.result()

        project.check_current_is_whole()
        assert project.current() == (getattr(project, published) if outcome == "done" else project.second)


class RandomTurns:
    """Two threads, of which one runs at a time. Before a storage call, it may hand over to the other."""

    def __init__(self, seed, output):
        self._output = str(output)
        self._random = random.Random(seed)
        self._turn = threading.Condition()
        self._start = threading.Barrier(2)
        self._playing = 2

    def play(self, function, *arguments):
        self._start.wait()
        with self._turn:
            try:
                return function(*arguments)
            finally:
                self._playing -= 1
                self._turn.notify()

    def step(self, location, action):
        if location.startswith(self._output) and self._playing == 2 and self._random.random() < 0.1:
            self._turn.notify()
            self._turn.wait()


@pytest.mark.usefixtures("without_rebuilding")
def test_a_scorer_loads_although_its_release_is_replaced_and_removed_meanwhile(original, tmp_path):
    rows = ROWS.slice(0, 5)
    expected = [Scorer.load(bundle).predict(rows).tolist() for bundle in (original.second, original.candidate)]

    def replace_and_clean(project):
        project.job("run", *CANDIDATE)
        project.clean()
        assert not project.second.exists()

    def load(project):
        return Scorer.current(project.output, threads=1).predict(rows).tolist()

    loaded = [scores for _, scores, _ in interleavings(original, tmp_path, load, replace_and_clean)]
    during_clean = [scores for _, _, scores in interleavings(original, tmp_path, Project.clean, load)]

    assert len(loaded) > 5
    assert all(scores in expected for scores in loaded)
    assert {tuple(scores) for scores in during_clean} == {tuple(expected[0])}


def test_a_run_builds_again_what_clean_is_removing(project):
    results = []

    def hook(location, action):
        if action == "remove" and not results:
            results.append(project.job("run", *CANDIDATE))

    with before_each_storage_call(hook):
        removed = project.clean()["removed"]

    assert str(project.candidate) in removed
    assert results[0]["published"]
    project.check_current_is_whole()


@pytest.mark.parametrize("reached", ["as a stage", "by --shards", "from another output"])
def test_old_shards_survive_while_training_reuses_them(project, tmp_path, reached):
    shards, removed = project.candidate_shards(), []
    arguments = {} if reached == "as a stage" else {"shards": str(shards)}
    elsewhere = [f"output={tmp_path / 'other'}"] if reached == "from another output" else []

    def hook(location, action):
        if "/checkpoints/" in location and action == "write to":
            removed.extend(project.clean()["removed"])

    with before_each_storage_call(hook):
        trained = project.job("train", *CANDIDATE, "train.seed=7", "train.epochs=3", *elsewhere, **arguments)

    assert str(project.candidate) in removed
    assert not [location for location in removed if Path(trained["model"]).name[:16] in location]
    Shards.open(shards).check_files()
    assert str(shards) in project.clean()["removed"]  # once the job has ended


@contextmanager
def failing_system_call(folder, step):
    """The call of this number on anything in `folder` fails with ESTALE. Gives a list that then holds its name."""
    calls, failed = itertools.count(), []

    def failing(function):
        def call(path, *arguments, **options):
            is_ours = str(path).startswith(str(folder)) or options.get("dir_fd") is not None
            if is_ours and next(calls) == step:
                failed.append(function.__name__)
                raise OSError(errno.ESTALE, os.strerror(errno.ESTALE), str(path))
            return function(path, *arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("stat", "lstat", "listdir", "scandir", "readlink", "open", "remove", "unlink", "rmdir"):
            patch.setattr(os, name, failing(getattr(os, name)))
        patch.setattr(builtins, "open", failing(builtins.open))
        yield failed


def test_an_error_at_any_of_cleans_calls_exits_1_and_costs_nothing_that_is_needed(original, tmp_path):
    def results_in(project):
        bookkeeping = (f"{project.output}/current", f"{project.output}/leases")
        return {path for path in paths_below(project.output) if not path.startswith(bookkeeping)}

    project = original.copy_to(tmp_path / "out")
    everything = results_in(project)
    project.clean()
    needed, outcomes = results_in(project), set()
    project = original.copy_to(project.output)

    for step in itertools.count():
        message = None
        with failing_system_call(project.output, step) as failed:
            try:
                project.clean()
            except FieldwiseError as error:
                message = (error.exit_code, "Stale file handle" in str(error))
        if not failed:
            break
        left = results_in(project)
        assert needed <= left
        assert message == (1, True) or (message is None and left == needed)  # as when only its lease stays behind
        outcomes.add("untouched" if left == everything else "partly cleaned")
        if SmallTable.open(f"{project.output}/current").version > 1:
            project.check_current_is_whole()
            project = original.copy_to(project.output)

    assert outcomes == {"untouched", "partly cleaned"}


def test_a_failed_look_at_the_table_current_removes_nothing(project, monkeypatch):
    def stale(function):
        def call(path, *arguments, **options):
            if str(path).endswith("current/_delta_log"):
                raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
            return function(path, *arguments, **options)

        return call

    before = snapshot_of(project.output)
    with monkeypatch.context() as patch:
        for name in ("stat", "lstat", "listdir", "scandir"):
            patch.setattr(os, name, stale(getattr(os, name)))
        with pytest.raises(FieldwiseError, match="_delta_log: Stale file handle") as failure:
            project.clean()

    assert failure.value.exit_code == 1
    assert snapshot_of(project.output) == before


def test_of_a_link_only_the_link_goes(project, tmp_path):
    archive = project.first.rename(tmp_path / "archive")
    (archive / "notes.txt").write_text("unrelated")
    project.first.symlink_to(archive)
    (project.candidate / "more").symlink_to(archive)
    (broken := project.output / "models/0123456789abcdef-000000").symlink_to(tmp_path / "nowhere")
    before = snapshot_of(archive)

    removed = project.clean()["removed"]

    assert {str(project.first), str(project.candidate), str(broken)} <= set(removed)
    assert not any(map(os.path.lexists, removed))
    assert snapshot_of(archive) == before


def test_what_the_current_release_reaches_through_links_is_kept(project, tmp_path):
    real, hop = project.output / "bundles/0123456789abcdef-000000", project.output / "bundles/0123456789abcdef-111111"
    project.second.rename(real)
    hop.symlink_to(real.name)
    project.second.symlink_to(hop)
    (real / "statistics.json").unlink()
    (real / "statistics.json").symlink_to(project.first / "statistics.json")  # as a tool that removes duplicates does
    (project.output / "models").rename(tmp_path / "disk")
    (project.output / "models").symlink_to(tmp_path / "disk")

    assert str(project.candidate) in project.clean()["removed"]

    project.check_current_is_whole()
    assert len(list((tmp_path / "disk").iterdir())) == 2  # the current bundle's, and the first one's


def test_a_table_current_on_a_disk_that_is_not_mounted_is_not_taken_for_none(project, tmp_path):
    shutil.rmtree(project.output / "current")
    (project.output / "current").symlink_to(tmp_path / "unmounted")

    with pytest.raises(FieldwiseError, match="its target is not there"):
        project.clean()

    assert project.second.exists()


def test_a_kept_model_with_a_damaged_manifest_keeps_all_shards(project):
    (project.output / current_of(read_releases(str(project.output))).model / "_manifest.json").write_text('{"form')

    assert not [location for location in project.clean()["removed"] if "/shards/" in location]


def test_a_recent_bundle_keeps_what_it_was_made_from(project):
    (project.candidate / "_manifest.json").touch()

    project.clean(hours=48)

    assert project.job("promote", *CANDIDATE, bundle=str(project.candidate))["published"]
    project.check_current_is_whole()


def test_the_release_before_a_series_of_losses_is_kept_for_the_next_comparison(project):
    shortfall = {"auc": Shortfall(value=0.001, variance=1e-5, since=1, limit=0)}
    change_releases(str(project.output), lambda releases: [releases[0], replace(releases[1], shortfall=shortfall)])

    assert project.clean()["kept"] == [1, 2]
    assert Scorer.load(project.first).fields


HOLDER = """
import sys
from fieldwise.store import leases
from fieldwise.serving.bundle import Bundle
with leases.holding(sys.argv[1]):
    Bundle.read(sys.argv[2])
    print(flush=True)
    input()
"""


def test_another_process_protects_a_result_until_it_is_killed(project):
    arguments = [sys.executable, "-c", HOLDER, project.output, project.candidate]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert str(project.candidate) not in project.clean()["removed"]
        holder.kill()

    assert str(project.candidate) in project.clean()["removed"]
    assert not list(project.output.glob("leases/*"))


def test_another_hosts_lease_holds_until_it_expires(project):
    (project.output / f"leases/{'0' * 16}-1-{'0' * 8}.uses.{project.candidate.name[:16]}").touch()
    assert str(project.candidate) not in project.clean()["removed"]

    age(project.output / "leases")

    assert str(project.candidate) in project.clean()["removed"]


def test_a_lease_is_renewed_while_its_job_runs(project, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.01)

    with leases.holding(str(project.output)):
        leases.use(str(project.candidate))
        age(project.output / "leases")
        monkeypatch.setattr(lease_files, "machine_id", lambda: "another host")
        deadline = time.monotonic() + 30
        while not lease_files.read_leases(str(project.output))[0].is_live:
            assert time.monotonic() < deadline


def test_a_job_that_slept_past_its_lease_publishes_nothing(project, monkeypatch):
    with leases.holding(str(project.output)):
        leases.use(str(project.candidate))
        tomorrow = time.time() + 86_400
        monkeypatch.setattr(time, "time", lambda: tomorrow)
        with pytest.raises(FieldwiseError, match="taken it for dead"):
            change_releases(str(project.output), lambda releases: releases[:1])

    assert project.current() == project.second
