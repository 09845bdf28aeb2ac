"""The results of checks as JUnit XML."""

from collections import Counter
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from regcli.render.documents.document import visible
from regcli.results.checks import CheckResult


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
