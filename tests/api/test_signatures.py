"""The API's types and docstrings agree with the declared options, the glossary and the schema."""

import collections.abc
import doctest
import inspect
import json
import os
import pydoc
import re
import subprocess
import sys
from functools import cached_property
from pathlib import Path
from types import NoneType, UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints

import pytest
from support import ROOT, synthetic, write

import regcli
from regcli import glossary, options
from regcli.api import signatures
from regcli.api.attributes import FitAttributes, Records, Statistic
from regcli.declarations import declared_options

# For each function: the groups whose options it takes, and the names of its other parameters.
STYLE = [options.TableStyle]
PREDICT = [options.PredictOptions, options.ReadOptions]
PREDICT_EXTRAS = {"self", "data", "jobs", "scheduler", "by", "time", "panel", "weights"}
FUNCTIONS = {
    regcli.fit: (
        [
            options.ModelOptions,
            options.Allowances,
            options.TableColumns,
            options.AnalysisOptions,
            options.TableStyle,
            options.ReadOptions,
            options.RunOptions,
        ],
        {"data", "formula", "also"},
    ),
    regcli.check: (
        [options.Conditions, options.ModelOptions, options.ReadOptions, options.RunOptions],
        {"data", "formula"},
    ),
    regcli.describe: ([options.ReadOptions], {"data", "columns", "jobs"}),
    regcli.Model.predict: (PREDICT, PREDICT_EXTRAS),
    regcli.Result.predict: (PREDICT, PREDICT_EXTRAS),
    regcli.Result.plot: ([options.FigureOptions, *STYLE], {"self", "kind"}),
    regcli.Result.report: (STYLE, {"self", "path", "digits", "plot"}),
    regcli.Result.to_latex: (STYLE, {"self", "path", "digits"}),
    regcli.Result.to_markdown: (STYLE, {"self", "path", "digits"}),
    regcli.Result.to_html: (STYLE, {"self", "path", "digits"}),
    regcli.Result.to_docx: (STYLE, {"self", "path", "digits"}),
}
each_function = pytest.mark.parametrize("function", FUNCTIONS, ids=lambda f: f.__qualname__)

CLASSES = [regcli.Result, regcli.Model, regcli.Description, regcli.Checked]


def keyword_options(function):
    groups, _ = FUNCTIONS[function]
    return [option for option in declared_options(*groups) if not option.details.shell_only]


def parameter_types(function):
    """Return the type of each parameter, with the keys of a TypedDict in place of `**options`."""
    namespace = inspect.unwrap(function).__globals__
    types = {}
    for name, parameter in inspect.signature(function).parameters.items():
        annotation = None if name == "self" else eval(parameter.annotation, namespace)
        if parameter.kind is parameter.VAR_KEYWORD:
            (typed_dict,) = get_args(annotation)
            types |= get_type_hints(typed_dict)
        else:
            types[name] = annotation
    return types


def alternatives(annotation):
    """Return the members of a union, apart from None."""
    if get_origin(annotation) in (Union, UnionType):
        return [member for member in get_args(annotation) if member is not NoneType]
    return [annotation]


def documented_names(docstring):
    """Return the names of the numpydoc entries that have a description."""
    entries = re.findall(r"^(\w+(?:, \w+)*)(?: : .*)?\n    \S", docstring, re.MULTILINE)
    return {name for entry in entries for name in entry.split(", ")}


@each_function
def test_the_typed_keywords_are_the_declared_options(function):
    _, other_parameters = FUNCTIONS[function]
    expected = {option.name for option in keyword_options(function)} | other_parameters
    assert set(parameter_types(function)) == expected


@each_function
def test_each_keyword_has_the_declared_type_and_choices(function):
    types = parameter_types(function)
    for option in keyword_options(function):
        members = alternatives(types[option.name])
        origins = [get_origin(member) for member in members]
        if option.details.choices:
            assert get_args(members[origins.index(Literal)]) == option.details.choices, option.name
            assert str not in members, option.name
        elif option.kind is tuple or option.details.comma_separated:
            assert collections.abc.Sequence in origins, option.name
            assert str in members or Literal in origins, option.name
        elif option.kind is str:
            assert str in members, option.name
        elif function is regcli.fit and option.name in options.PER_FIT_OPTIONS:
            several = [collections.abc.Sequence[option.kind], signatures.SupportsArray]
            assert members == [option.kind, *several], option.name
        else:
            assert members == [option.kind], option.name


@each_function
def test_a_default_in_a_signature_is_the_declared_one(function):
    groups, _ = FUNCTIONS[function]
    parameters = inspect.signature(function).parameters
    for group in groups:
        for name in parameters.keys() & group._fields:
            assert parameters[name].default in (None, group._field_defaults[name]), name


def public_members():
    """Return the public functions and classes, and the classes' methods and properties."""
    members = {name: getattr(regcli, name) for name in ("fit", "load", "describe", "check")}
    for cls in CLASSES:
        members[cls.__name__] = cls
        for name, member in inspect.getmembers(cls):
            if not name.startswith("_"):
                members[f"{cls.__name__}.{name}"] = member
    return members


MEMBERS = public_members()


@pytest.mark.parametrize("name", MEMBERS)
def test_every_public_member_is_documented(name):
    member = MEMBERS[name]
    assert member.__doc__
    if isinstance(member, type | property | cached_property):
        return
    docstring = inspect.getdoc(member)
    assert documented_names(docstring) >= set(parameter_types(member)) - {"self"}
    if inspect.signature(member).return_annotation != "None":
        assert "\nReturns\n-------\n" in docstring


def test_the_examples_in_docstrings_run():
    runner = doctest.DocTestRunner()
    for name, member in {"regcli": regcli, **MEMBERS}.items():
        docstring = inspect.getdoc(member)
        runner.run(doctest.DocTestParser().get_doctest(docstring, {"regcli": regcli}, name, "", 0))
    assert runner.tries > 0
    assert runner.failures == 0


def test_help_lists_the_choices():
    text = pydoc.plain(pydoc.render_doc(regcli.fit))
    assert "se : {'classical', " in text
    assert "collinear : {'drop', 'pinv', 'error'}" in text


def test_help_on_the_package_shows_the_api():
    text = pydoc.plain(pydoc.render_doc(regcli))
    for fragment in ("fit(data", "check(data", "class Result", "r_squared : float", "VERSION"):
        assert fragment in text


def test_the_package_lists_its_lazy_names():
    assert {"fit", "check", "describe", "load"} <= set(dir(regcli))


def test_every_statistic_in_the_glossary_is_a_typed_attribute():
    for name in (
        *glossary.SUMMARY_STATISTICS,
        *glossary.OPTIONAL_STATISTICS,
        *glossary.DIAGNOSTIC_STATISTICS,
    ):
        expected = int if name in glossary.WHOLE_NUMBERS else Statistic
        assert FitAttributes.__annotations__.get(name) == expected, name


def test_the_typed_attributes_are_the_keys_in_the_schema():
    definitions = json.loads((ROOT / "docs" / "schema.json").read_text("utf-8"))["$defs"]
    properties = definitions["model"]["properties"] | definitions["models"]["properties"]
    del properties["group"]  # It occurs only inside `models`.
    attributes = FitAttributes.__annotations__
    assert set(attributes) == set(properties) - set(dir(regcli.Result))

    types = {"string": [str], "integer": [int], "number": [float], "array": [Records, list[str]]}
    for name, annotation in attributes.items():
        if properties[name].get("type") in types:
            assert annotation in types[properties[name]["type"]], name


def test_the_keys_of_descriptions_and_checks_are_typed():
    data = write("d.csv", synthetic())
    for result in (regcli.describe(data), regcli.check(data, "y ~ a", assertions="nobs > 0")):
        cls = type(result)
        assert set(result.to_dict()) <= {*cls.__annotations__, *dir(cls)}


# With --strict, mypy reports each `type: ignore` below that has no error to silence.
TYPED_PROGRAM = """
from typing import assert_type

import numpy as np
import pandas as pd

import regcli

frame = pd.DataFrame()
result = regcli.fit(frame, "y ~ x", weights=np.ones(3), where=frame["x"] > 0, by=["g", "h"])
regcli.fit(frame, ["y ~ x"], se=["hc1", "hac"], lags=2, as_={"zip": "text"}, stars=[0.1])
assert_type(result.nobs, int)
assert_type(result.vcov, pd.DataFrame)
assert_type(result[0].predict(frame, unseen="missing"), pd.DataFrame)
assert result.r_squared > 0.8

regcli.fit(frame, "y ~ x", sse="hc3")  # type: ignore[call-arg]
regcli.fit(frame, "y ~ x", se="hc9")  # type: ignore[arg-type]
regcli.fit(frame, "y ~ x", collinear="keep")  # type: ignore[arg-type]
regcli.fit(frame, "y ~ x", anova="yes")  # type: ignore[arg-type]
regcli.check(frame, "y ~ x", fail="singletons")  # type: ignore[call-arg]
regcli.describe(frame, seperator=";")  # type: ignore[call-arg]
regcli.fitt  # type: ignore[attr-defined]
result.r_sqared  # type: ignore[attr-defined]
result.r_squared.upper()  # type: ignore[union-attr]
result.predict(frame, unseen="skip")  # type: ignore[arg-type]
result.plot(labels={})  # type: ignore[call-arg]
result.to_latex(digit=3)  # type: ignore[call-arg]
"""


def test_mypy_accepts_the_manual_and_flags_mistakes():
    pytest.importorskip("mypy")
    pytest.importorskip("pandas-stubs")
    pages = [ROOT / "docs" / folder / "python.md" for folder in ("guide", "reference")]
    manual = "".join(page.read_text("utf-8") for page in pages)
    examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert examples
    files = [write(f"example_{number}.py", code) for number, code in enumerate(examples)]
    files.append(write("program.py", TYPED_PROGRAM))

    # mypy treats the package as installed, and so reads its types only if it has `py.typed`.
    package_parent = str(Path(regcli.__file__).parent.parent)
    run = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--cache-dir", os.devnull, *files],
        env=os.environ | {"PYTHONPATH": package_parent},
        capture_output=True,
        encoding="utf-8",
    )
    assert run.returncode == 0, run.stdout + run.stderr
