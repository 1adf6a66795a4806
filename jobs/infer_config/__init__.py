"""What `fieldwise init` guesses from one look at the data. No other job guesses anything.

`inference.py` has the steps in order, `guesses.py` has what they produce, and `config_text.py` writes that as YAML.
"""
