"""The model: its encoder, id table, backbone and heads, and a warm start from an earlier model."""
