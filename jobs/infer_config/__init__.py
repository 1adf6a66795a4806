"""What `fieldwise init` guesses from one look at the data. No other job guesses anything."""
