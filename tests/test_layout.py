import ast
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest

from fieldwise.config.loading import load_config
from tests.helpers import ROOT, run_job

LAYERS = ["fieldwise", "pipelines", "encoders", "training", "expectations", "jobs"]
NEVER = {
    "fieldwise": {"pyspark", "delta", "torch", "pandas"},
    "pipelines": {"torch"},
    "encoders": {"pyspark", "delta", "pipelines"},
    "training": {"pyspark", "delta", "pipelines"},
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.split(".")[0]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_imports_only_from_those_above_it(layer):
    barred = {*LAYERS[LAYERS.index(layer) + 1 :], "tests", "benchmarks", "pickle", *NEVER.get(layer, ())}
    found = {str(path): barred & set(imports_of(path)) for path in (ROOT / layer).rglob("*.py")}

    assert found
    assert {name: wrong for name, wrong in found.items() if wrong} == {}


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imported_modules(path, modules):
    """Which of `modules` a file imports, also within functions and for type checking only."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in modules)
        elif isinstance(node, ast.ImportFrom) and node.module in modules:
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in modules else node.module


def test_no_modules_import_each_other_in_a_cycle():
    modules = {module_name(path): path for layer in LAYERS for path in (ROOT / layer).rglob("*.py")}
    imports = {name: set(imported_modules(path, modules)) for name, path in modules.items()}

    order = list(TopologicalSorter(imports).static_order())  # its error names the modules of a cycle

    assert order.index("fieldwise.errors") < order.index("jobs.commands.run")


@pytest.mark.parametrize("library", ["horovod", "petastorm"])
def test_an_unmaintained_library_is_confined_to_one_module(library):
    users = [path.name for layer in LAYERS for path in (ROOT / layer).rglob("*.py") if library in imports_of(path)]

    assert users == [f"{library}.py"]


def test_the_command_line_loads_no_heavy_library_until_a_job_runs():
    script = "import sys, jobs.cli; print(sorted({'numpy', 'pyarrow', 'torch', 'pyspark'} & set(sys.modules)))"

    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize("path", sorted((ROOT / "conf").glob("*.yaml")), ids=lambda path: path.name)
def test_example_configs_are_valid(path):
    from training.comparison.plan import Plan
    from training.model.parts import resolve_model

    assert resolve_model(load_config(path).model).encoder["bins"] >= 16
    assert Plan(load_config(path)).trials()


def test_the_published_protocol_has_18_encoders_9_backbones_and_5_seeds():
    assert run_job("compare", ROOT / "conf/compare_published.yaml", dry_run=True)["runs"] == 18 * 9 * 5


@pytest.mark.parametrize(
    ("target", "setting", "named"),
    [("demo", "JAVA_HOME=/nowhere", "Java 25"), ("demo", "PYTHON=nothing", "Python"), ("test", "CXX=nothing", "C++")],
)
def test_make_names_what_is_missing(target, setting, named):
    made = subprocess.run(["make", target, setting], cwd=ROOT, capture_output=True, text=True)

    assert made.returncode != 0
    assert "Missing:" in made.stdout
    assert named in made.stdout
