"""Everything under `output`: storage, stages, manifests, releases and leases."""
