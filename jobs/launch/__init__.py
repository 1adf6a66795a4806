"""Starting the ranks of a training job."""
