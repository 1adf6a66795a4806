import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from expectations.parity import judge_parity
from fieldwise import Statistics
from fieldwise.audit.parity import ROW_SETS, Outputs, compare

NAME = "<script>alert(1)</script>"
STATS = Statistics.fit({"a": [1], NAME: [1], "c": ["u"]}, numeric=["a", NAME], categorical=["c"])
TRAINED = {"inputs": [[1, 1], [2, np.nan]], "ids": [[2], [0]], "probability": [0.5, 0.5]}


def judge(folder, rows=2, row_sets=ROW_SETS, **served):
    def outputs(values):
        blocks = {"inputs": np.array(values["inputs"], "f4")[:rows], "ids": np.array(values["ids"], "i8")[:rows]}
        return Outputs(blocks, np.array(values["probability"])[:rows])

    records = []
    for row_set in row_sets:
        records += compare(STATS, row_set, outputs(TRAINED), outputs(TRAINED | served), np.full(rows, 1e-5))
    return judge_parity(records, 4, str(folder))


def test_agreement_to_a_rounding_passes(tmp_path):
    verdict = judge(tmp_path, inputs=[[np.nextafter(np.float32(1), 2), 1], [2, np.nan]])

    assert (verdict.passed, verdict.failed_fields, verdict.rows_checked) == (True, [], 4)
    assert Path(verdict.data_docs).is_file()
    assert sum(path.stat().st_size for path in Path(verdict.data_docs).parent.rglob("*")) < 1_500_000


@pytest.mark.parametrize(
    ("served", "field", "cause"),
    [
        ({"inputs": [[1, 1], [np.nan, np.nan]]}, "a", "missing on one side only in 1 of 2 rows"),
        ({"inputs": [[1, 1], [2, 0]]}, NAME, "missing on one side only"),
        ({"inputs": [[1.00001, 1], [2, np.nan]]}, "a", "differs from training"),
        ({"ids": [[2], [1]]}, "c", "differs from training"),
        ({"probability": [0.5, 0.5001]}, "score", "differs from training"),
        ({"probability": [0.5, np.nan]}, "score", "missing on one side only"),
    ],
)
def test_one_wrong_value_fails_and_names_its_field(tmp_path, served, field, cause):
    verdict = judge(tmp_path, **served)

    assert (verdict.passed, verdict.failed_fields) == (False, [field])
    assert cause in verdict.causes[field]
    assert not any(NAME in page.read_text() for page in tmp_path.rglob("*.html"))


@pytest.mark.parametrize("nothing", [{"rows": 0}, {"row_sets": ["probes"]}])
def test_an_audit_that_compared_nothing_fails(tmp_path, nothing):
    verdict = judge(tmp_path, **nothing)

    assert not verdict.passed
    assert verdict.causes


def test_importing_the_suites_does_not_end_a_program_given_on_the_command_line():
    script = "import expectations.parity; print('still here')"

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "still here\n"
