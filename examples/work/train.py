#!/usr/bin/env python3
"""Pretend to train a model: `train.py MODEL RATE SEED`. The cnn fails unless BATCH_SIZE is 32 or less."""

import os
import random
import sys

model, rate, seed = sys.argv[1], float(sys.argv[2]), int(sys.argv[3])
if model == "cnn" and int(os.environ.get("BATCH_SIZE", "256")) > 32:
    raise MemoryError("the batch does not fit; lower BATCH_SIZE")

noise = random.Random(seed)
loss = 1.0 if model == "mlp" else 0.8
for epoch in range(10):
    loss *= 1 - rate * noise.uniform(1, 2)
    print(f"epoch {epoch} loss={loss:.4f}")
print(f"accuracy={1 - loss / 2:.4f}")
