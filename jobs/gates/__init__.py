"""The gates: the checks that decide whether a model is trained, and whether it is published.

`verdicts.Gate` lists them. A gate's verdict is stored like any other stage, and one that is missing is never a pass.
"""
