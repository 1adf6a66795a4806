"""What a table's rows mean: columns, kinds of field, the task, and the split."""
