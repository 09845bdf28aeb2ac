"""The command seldom collects garbage, so a cycle made for each block would hold all its rows."""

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
    def garbage(block_size):
        gc.collect()
        gc.disable()
        try:
            regress.ok(*command.split(), "d.csv", "--block-size", block_size)
            return gc.collect()
        finally:
            gc.enable()

    regress.ok(write("d.csv", synthetic(rows=2000)), "y ~ a + g", "--save", "m.json")
    _, in_one, in_fifty = garbage(10**6), garbage(10**6), garbage(2000)
    assert in_fifty < in_one + 50
