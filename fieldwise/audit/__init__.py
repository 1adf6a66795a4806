"""The arithmetic of the audits: parity, serving logs and drift."""
