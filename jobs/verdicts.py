"""Verdicts as they are stored and printed."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from fieldwise.stages import read_manifest, relative, resolve, write_manifest

if TYPE_CHECKING:
    from expectations.checkpoint import Verdict

PRINTED_CAUSES = 20


def store_verdict(folder: str, verdict: "Verdict", **details: Any) -> None:
    write_manifest(folder, asdict(verdict) | {"data_docs": relative(folder, verdict.data_docs)} | details)


def read_verdict(folder: str) -> dict[str, Any]:
    verdict = {key: value for key, value in read_manifest(folder).items() if key != "format_version"}
    return verdict | {"data_docs": resolve(folder, verdict["data_docs"])}


def describe_verdict(title: str, result: dict[str, Any]) -> list[str]:
    causes = [f"        {name}: {cause}" for name, cause in result["causes"].items()]
    more = [f"        and {len(causes) - PRINTED_CAUSES:,} more; see --json"] if len(causes) > PRINTED_CAUSES else []
    head = f"{title + ':':8}{'passed' if result['passed'] else 'FAILED'} on {result['rows_checked']:,} rows"
    return [head, *causes[:PRINTED_CAUSES], *more]
