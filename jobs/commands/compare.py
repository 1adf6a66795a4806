"""`fieldwise compare`: tune and rank encoders on the user's data, and recommend one."""

from jobs.comparison.text import describe_comparison, describe_listing
from jobs.workspace import Workspace
from training.comparison.summary import ComparisonResult, RunListing


def run(workspace: Workspace, dry_run: bool = False, shards: str | None = None) -> ComparisonResult | RunListing:
    from training.comparison.plan import Plan  # loads torch

    plan = Plan(workspace.config)
    if dry_run:
        return plan.listing()
    from jobs.comparison.job import compare_encoders  # loads the report's libraries, which a dry run does not need

    return compare_encoders(workspace, plan, shards)


def describe(result: ComparisonResult | RunListing) -> str:
    if isinstance(result, RunListing):
        return describe_listing(result)
    return describe_comparison(result)
