from fieldwise.data.kinds.numeric.field import NumericField  # noqa: F401  # TRANSITIONAL
