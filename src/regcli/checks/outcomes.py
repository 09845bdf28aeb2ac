"""What a check found, as data, as a document for a log, and as JUnit XML."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from regcli.errors import Remedy, pluralize
from regcli.glossary import SCHEMA
from regcli.report.document import Document, Grid, Heading, Paragraph, visible
from regcli.report.sections import note_paragraphs
from regcli.results import Record, RowStream, group_label

_MOST_PASSES_SHOWN = 60


class Condition(NamedTuple):
    text: str
    passed: bool
    actual: str
    values: Record = {}
    group: Mapping[str, str] = {}
    codes: Sequence[str] = ()  # with which --allow would lift its failure

    @property
    def title(self) -> str:
        return f"{self.text} [{group_label(self.group)}]" if self.group else self.text


class BadRows(NamedTuple):
    rows: RowStream  # its one field is each row's place among the reasons, or NaN
    reasons: Sequence[str]


class CheckResult(NamedTuple):
    name: str
    files: Sequence[str]
    formula: str | None
    model: str = ""  # what tells a check without a name from others on the same files
    conditions: Sequence[Condition] = ()
    notes: Sequence[Record] = ()
    error: str | None = None
    error_status: int = 0
    bad_rows: BadRows | None = None

    @property
    def failures(self) -> int:
        return sum(not condition.passed for condition in self.conditions)

    @property
    def passed(self) -> bool:
        return self.error is None and not self.failures


def checks_document(results: Sequence[CheckResult], tabular: bool, quiet: bool) -> Document:
    """A log reads best as lines, and a job summary as a table."""
    document: Document = []
    for result in _failing(results) if quiet else results:
        document.append(Heading(result.name, result.formula or "", main=True))
        if result.error is not None:
            lines = result.error.split("\n")
            document += [
                Paragraph(line, "bad", "     " if n else "ERROR", joined=True)
                for n, line in enumerate(lines)
            ]
        hidden = max(len(result.conditions) - result.failures - _MOST_PASSES_SHOWN, 0)
        passes = [condition for condition in result.conditions if condition.passed]
        spare = set(map(id, passes[len(passes) - hidden :]))
        shown = [condition for condition in result.conditions if id(condition) not in spare]
        if tabular and shown:
            rows = [["pass" if c.passed else "FAIL", c.title, c.actual] for c in shown]
            document.append(Grid(["Result", "Condition", "Actual"], rows, 3))
        for condition in () if tabular else shown:
            role, label = ("good", "pass") if condition.passed else ("bad", "FAIL")
            document.append(
                Paragraph(f"{condition.title}: {condition.actual}", role, label, joined=True)
            )
        if hidden:
            document.append(
                Paragraph(f"{hidden:,} more pass; --json lists them.", "aside", joined=True)
            )
        if codes := dict.fromkeys(code for own in result.conditions for code in own.codes):
            remedy = Remedy(
                "To accept this", [word for code in codes for word in ("--allow", code)]
            )
            document.append(Paragraph(remedy.message, "remedy", joined=not tabular))
        document += [
            note._replace(joined=True)
            for note in note_paragraphs(result.notes)
            if isinstance(note, Paragraph)
        ]
    return [*document, _tally(results)] if document else []


def _failing(results: Sequence[CheckResult]) -> list[CheckResult]:
    return [_failures(result)._replace(notes=()) for result in results if not result.passed]


def _failures(result: CheckResult) -> CheckResult:
    return result._replace(
        conditions=[condition for condition in result.conditions if not condition.passed]
    )


def checks_record(results: Sequence[CheckResult], quiet: bool = False) -> Record:
    checks = [
        {
            "name": result.name,
            "files": list(result.files),
            "formula": result.formula,
            "passed": result.passed,
            "error": result.error,
            "conditions": [
                _condition(condition) | {"values": condition.values, "codes": list(condition.codes)}
                for condition in (_failures(result) if quiet else result).conditions
            ],
            "notes": list(result.notes),
        }
        for result in results
    ]
    return {"schema": SCHEMA, "passed": all(result.passed for result in results), "checks": checks}


def checks_rows(results: Sequence[CheckResult], quiet: bool) -> list[Record]:
    return [
        {"check": result.name, **_condition(condition), "group": group_label(condition.group)}
        for result in (_failing(results) if quiet else results)
        for condition in (
            result.conditions
            if result.error is None
            else [Condition("the check runs", False, result.error)]
        )
    ]


def _condition(condition: Condition) -> Record:
    group = {"group": dict(condition.group)} if condition.group else {}
    return {
        "condition": condition.text,
        **group,
        "passed": condition.passed,
        "actual": condition.actual,
    }


def _tally(results: Sequence[CheckResult]) -> Paragraph:
    total, failures = sum(len(r.conditions) for r in results), sum(r.failures for r in results)
    errors = sum(result.error is not None for result in results)
    if not failures and not errors:
        return Paragraph(f"{total:,} of {pluralize(total, 'condition')} met.", "good", "Passed:")
    parts = [f"{failures:,} of {pluralize(total, 'condition')} failed"] if total else []
    if errors:
        parts.append(f"{pluralize(errors, 'check')} could not run")
    return Paragraph("; ".join(parts) + ".", "bad", "Failed:")


def junit_xml(results: Sequence[CheckResult]) -> bytes:
    def counts(own: Sequence[CheckResult]) -> dict[str, str]:
        errors = sum(result.error is not None for result in own)
        tests = sum(len(result.conditions) for result in own) + errors
        return {
            "tests": str(tests),
            "failures": str(sum(r.failures for r in own)),
            "errors": str(errors),
        }

    root = Element("testsuites", counts(results), name="regress")
    for result, name in zip(results, map(visible, _distinct_names(results)), strict=True):
        suite = SubElement(root, "testsuite", counts([result]), name=name)
        if result.error is not None:
            case = SubElement(suite, "testcase", classname=name, name="the check runs")
            lines = list(map(visible, result.error.split("\n")))
            SubElement(case, "error", message=lines[0]).text = "\n".join(lines)
        for condition in result.conditions:
            case = SubElement(suite, "testcase", classname=name, name=visible(condition.title))
            tag, about = (
                ("system-out", {})
                if condition.passed
                else ("failure", {"message": visible(condition.actual)})
            )
            SubElement(case, tag, about).text = visible(f"{condition.title}: {condition.actual}")
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _distinct_names(results: Sequence[CheckResult]) -> list[str]:
    """A CI server keeps one result for each name."""
    seen: Counter[str] = Counter()
    names = []
    for result in results:
        name = f"{result.name}: {result.model}" if result.model else result.name
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names
