"""Features as a user would write them."""

import numpy as np

import autoctr


class Ratio(autoctr.Feature, kind="ratio"):
    reads = ("number", "number")

    def apply(self, top, bottom):
        return top / bottom


class AboveMedian(autoctr.Feature, kind="above_median"):
    reads = ("number",)

    def learn(self, values):
        return {"median": np.nanmedian(values)}

    def apply(self, values):
        return values > self.arrays["median"]
