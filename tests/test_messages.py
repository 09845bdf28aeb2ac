"""A message keeps its options as data, so that each interface can spell them."""

import pickle

from regcli.api.keywords import in_python
from regcli.hints import DESCRIBE, Flag, Message, join_messages

ADVICE = Message("Use {} or {}.", Flag("--se", "hc1"), Flag("--cluster"))


def test_each_interface_has_its_spelling():
    assert ADVICE == "Use --se hc1 or --cluster."
    assert in_python(ADVICE) == "Use se='hc1' or cluster=."


def test_the_users_text_is_not_respelled():
    message = Message("{} is unknown; see {}.", "{x} --se hc1", DESCRIBE)
    assert in_python(message) == "{x} --se hc1 is unknown; see regcli.describe()."


def test_options_survive_joining_and_pickling():
    joined = join_messages(" ", ["First.", "Then: " + ADVICE + " Done."])
    copy = pickle.loads(pickle.dumps(joined))
    assert in_python(copy) == "First. Then: Use se='hc1' or cluster=. Done."
