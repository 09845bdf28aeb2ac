"""Passes must not leave a reference cycle for each block.

The command seldom collects garbage, so such cycles would keep all the rows in memory.
"""

import gc

import pytest
from support import synthetic, write


@pytest.mark.parametrize(
    "command",
    [
        "y~poly(a,2)*g+log(b) --slopes a --slopes b --means g --cv --save other.json",
        "y~a+b|firm+year --cluster firm --diagnose --at a=3 --weights w",
        "y~a*h+b --se hac --plot all --explain --anova",
        "y~a --by g --se hc3 --residuals --format csv",
        "predict m.json",
        "predict m.json --solve a",
        "check --baseline m.json",
        "describe",
    ],
)
def test_no_block_leaves_a_cycle(regress, command):
    def count_garbage(block_size):
        gc.collect()
        gc.disable()
        try:
            regress.ok(*command.split(), "d.csv", "--block-size", block_size)
            return gc.collect()
        finally:
            gc.enable()

    regress.ok(write("d.csv", synthetic(rows=2000)), "y ~ a + g", "--save", "m.json")
    count_garbage(10**6)  # The first run also counts the garbage of its imports.
    with_one_block = count_garbage(10**6)
    with_fifty_blocks = count_garbage(2000)
    assert with_fifty_blocks < with_one_block + 50
