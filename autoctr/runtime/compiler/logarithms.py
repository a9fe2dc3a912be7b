"""Functions that ONNX lacks, in double precision. Kahan's formulas keep the digits of small numbers."""

import numpy as np

from autoctr.runtime.compiler.builder import Symbol


def log1p(numbers: Symbol) -> Symbol:
    numbers = numbers.cast(np.float64)
    sums = numbers + 1
    return sums.equals(1).where(numbers, sums.op("Log") * numbers / (sums - 1))


def expm1(numbers: Symbol) -> Symbol:
    numbers = numbers.cast(np.float64)
    powers = numbers.op("Exp")
    return powers.equals(1).where(numbers, (powers - 1) * numbers / powers.op("Log"))


def arcsinh(numbers: Symbol) -> Symbol:
    numbers = numbers.cast(np.float64)
    squares = numbers * numbers
    return numbers.op("Sign") * log1p(abs(numbers) + squares / ((squares + 1).op("Sqrt") + 1))
