"""ResNet-18 from scratch, on random crops and flips, with momentum."""

BATCH, SIZE, EPOCHS, WORKERS = 16, 224, 100, 1
LR, MOMENTUM, WEIGHT_DECAY = 0.01, 0.9, 1e-4
