"""The work behind `fieldwise audit` and `fieldwise drift`."""
