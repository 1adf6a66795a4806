"""The audits of a bundle and of a serving log."""
