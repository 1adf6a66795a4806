"""The kinds of field. `base` says what a kind must supply, `registry` lists the kinds, and each has a package."""
