"""The results of checks: for a log, and as data."""

from collections.abc import Sequence

from regcli.errors import Remedy, counted
from regcli.render.documents.document import Document, Grid, Heading, Paragraph
from regcli.render.documents.sections import note_paragraphs
from regcli.results.checks import CheckResult, Condition
from regcli.results.glossary import SCHEMA
from regcli.results.records import Record, group_label

_MOST_PASSES_SHOWN = 60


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
            document.append(Paragraph(str(remedy), "remedy", joined=not tabular))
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
        return Paragraph(f"{total:,} of {counted(total, 'condition')} met.", "good", "Passed:")
    parts = [f"{failures:,} of {counted(total, 'condition')} failed"] if total else []
    if errors:
        parts.append(f"{counted(errors, 'check')} could not run")
    return Paragraph("; ".join(parts) + ".", "bad", "Failed:")
