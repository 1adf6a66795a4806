"""The model: encoder, id table, backbone, and a warm start from an earlier one."""
