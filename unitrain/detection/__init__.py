"""The parts of the task `Detection`: anchors, targets, the loss, suppression and mAP."""
