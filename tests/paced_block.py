"""A block that makes a trial last, however fast the machine is."""

import time

import autoctr


class Paced(autoctr.Block, kind="paced"):
    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.width = shape.embedding_size

    def forward(self, features):
        if self.training:
            time.sleep(0.02)
        return features.vectors.mean(dim=1)
