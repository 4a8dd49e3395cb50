"""Evidence as JUnit XML: one suite per wheel, and one case per result."""

import re
from collections.abc import Collection, Mapping, Sequence
from xml.etree import ElementTree

from wheelmatrix.release.model import Evidence

_NOT_ALLOWED_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def render(results: Mapping[str, Sequence[Evidence]], failing: Collection[Evidence]) -> bytes:
    """The report of each wheel's results. Those that did not run are skipped, unless they are ``failing``."""
    root = ElementTree.Element("testsuites", name="wheelmatrix smoke")
    for wheel, wheel_results in results.items():
        suite = ElementTree.SubElement(root, "testsuite", name=_xml_text(wheel))
        for result in wheel_results:
            _add_case(suite, wheel, result, is_failure=result in failing)
        _add_counts(suite)
    _add_counts(root)

    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _add_case(suite: ElementTree.Element, wheel: str, result: Evidence, *, is_failure: bool) -> None:
    name = f"{result.level} on {result.gpu}" if result.gpu else result.level
    if result.image:
        name += f" in {result.image}"
    case = ElementTree.SubElement(suite, "testcase", classname=_xml_text(wheel), name=_xml_text(name))
    if result.status != "passed":
        message = _xml_text(f"{result.status}: {result.reason}")
        ElementTree.SubElement(case, "failure" if is_failure else "skipped", message=message)


def _add_counts(element: ElementTree.Element) -> None:
    element.set("tests", str(len(element.findall(".//testcase"))))
    element.set("failures", str(len(element.findall(".//failure"))))
    element.set("skipped", str(len(element.findall(".//skipped"))))
    element.set("errors", "0")


def _xml_text(words: str) -> str:
    return _NOT_ALLOWED_IN_XML.sub("\ufffd", words)
