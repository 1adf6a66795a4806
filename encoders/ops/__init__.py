"""The operations that most encoders are built from."""
