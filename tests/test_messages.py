"""A message keeps its options as data, so that each interface can spell them."""

import pickle

import pytest

from regcli.api.keywords import in_python
from regcli.hints import DESCRIBE, Arguments, Flag, Message, join_messages

ADVICE = Message("Use {} or {}.", Flag("--se", "hc1"), Flag("--cluster"))


def test_each_interface_has_its_spelling():
    assert ADVICE == "Use --se hc1 or --cluster."
    assert in_python(ADVICE) == "Use se='hc1' or cluster=."


@pytest.mark.parametrize(
    ("reference", "spelling"),
    [
        (Flag("--anova"), "anova=True"),
        (Flag("--lags", "2"), "lags=2"),
        (Flag("--lags", "N"), "lags='N'"),
        (Flag("--assert", "nobs > 1"), "assertions='nobs > 1'"),
        (Flag("--se", ["hc3", "cluster"]), "se=['hc3', 'cluster']"),
        (Flag("--save"), "save()"),
        (Flag("--plot", "qq"), "plot('qq')"),
        (Flag("--digits", "6"), "digits=6"),
        (Flag("--format", "csv"), "coefficients"),
        (Flag("--config"), "--config"),
        (Arguments(["--skip", "2", "--no-header"]), "skip=2, no_header=True"),
        (Arguments(["--na=-9", "--na", "x=?"]), "na=['-9', 'x=?']"),
    ],
    ids=str,
)
def test_the_python_spelling_of_an_option(reference, spelling):
    assert in_python(Message("{}", reference)) == spelling


def test_the_users_text_is_not_respelled():
    message = Message("{} is unknown; see {}.", "{x} --se hc1", DESCRIBE)
    assert in_python(message) == "{x} --se hc1 is unknown; see regcli.describe()."


def test_options_survive_joining_and_pickling():
    joined = join_messages(" ", ["First.", "Then: " + ADVICE + " Done."])
    copy = pickle.loads(pickle.dumps(joined))
    assert in_python(copy) == "First. Then: Use se='hc1' or cluster=. Done."
