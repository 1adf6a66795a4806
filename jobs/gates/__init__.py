"""The gates: the checks that decide whether a model is trained, and whether it is published.

`verdicts.Gate` lists them. A verdict is stored like a stage's result, and is computed if it is missing.
`label_rate`, `drift` and `promotion` are left out if they have nothing to compare with.
"""
