"""What is learned: tasks, the spec, preprocessing, recipes and layers. It knows no engine."""
