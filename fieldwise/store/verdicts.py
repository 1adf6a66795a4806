"""The outcome of a Great Expectations checkpoint. It can be stored and read without that package."""

from fieldwise.store import layout
from fieldwise.store.manifests import Manifest, read_manifest, write_manifest


class Verdict(Manifest):
    """Whether a check passed, and if not, why. A check with more to report subclasses this."""

    passed: bool
    failed_fields: list[str]
    causes: dict[str, str]  # by field; a name in brackets, such as "(split)", stands for a fault of the whole table
    rows_checked: int
    data_docs: str  # the location of the page that Great Expectations wrote


def store_verdict(folder: str, verdict: Verdict) -> None:
    """Write the verdict as the manifest of the folder that holds its Data Docs."""
    data_docs = layout.relative(folder, verdict.data_docs)
    write_manifest(folder, verdict.model_copy(update={"data_docs": data_docs}))


def read_verdict(folder: str) -> Verdict:
    return read_verdict_as(folder, Verdict)


def read_verdict_as[V: Verdict](folder: str, verdict_type: type[V]) -> V:
    """Read a verdict together with the details that `verdict_type` adds."""
    verdict = read_manifest(folder, verdict_type)
    data_docs = layout.resolve(folder, verdict.data_docs)
    return verdict.model_copy(update={"data_docs": data_docs})
