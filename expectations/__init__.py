"""The Great Expectations suites. Each judges a small table, usually with one row for each field."""

from expectations.importing import import_great_expectations

import_great_expectations()  # before any module of this package imports it in the ordinary way
