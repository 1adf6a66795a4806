"""Starting the ranks of a training job, and the cells of a comparison."""
