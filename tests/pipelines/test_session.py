"""Which of Spark's failures a retry may cure."""

import pytest

from fieldwise.errors import DamagedError, FieldwiseError, StorageError
from pipelines.session import spark_errors


@pytest.mark.parametrize(("kind", "exit_code"), [(StorageError, 1), (DamagedError, 2)])
def test_an_error_in_a_task_keeps_its_exit_code_and_its_message(spark, kind, exit_code):
    def fail(batches):
        raise kind("Cannot read part-0: Please reduce your request rate (SlowDown).")

    with pytest.raises(FieldwiseError) as failure, spark_errors():
        spark.range(1, numPartitions=1).mapInArrow(fail, "id long").collect()

    assert str(failure.value) == "Cannot read part-0: Please reduce your request rate (SlowDown)."
    assert failure.value.exit_code == exit_code
