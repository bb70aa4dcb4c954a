"""Starting and stopping TensorBoard and MindInsight."""
