"""The stages of a run: source, stats, shards, train, export and publish. The audit is in `jobs/audits/`.

A function named `ensure_...` reuses the stage's stored result if there is one, and otherwise computes and stores it.
`jobs/commands/run.py` calls the stages in order.
"""
