"""Evidence as JUnit XML: one suite per wheel, and one case per result."""

import re
from collections.abc import Collection, Mapping, Sequence
from xml.etree import ElementTree

from wheelmatrix.manifest.model import Evidence

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def render(results: Mapping[str, Sequence[Evidence]], failing: Collection[Evidence]) -> bytes:
    """The report of each wheel's results. Those that did not run are skipped, unless they are ``failing``."""
    root = ElementTree.Element("testsuites", name="wheelmatrix smoke")
    for wheel, evidence in results.items():
        suite = ElementTree.SubElement(root, "testsuite", name=_clean(wheel))
        for item in evidence:
            name = f"{item.level} on {item.gpu}" if item.gpu else item.level
            case = ElementTree.SubElement(suite, "testcase", classname=_clean(wheel), name=_clean(name))
            if item.status != "passed":
                kind = "failure" if item in failing else "skipped"
                ElementTree.SubElement(case, kind, message=_clean(f"{item.status}: {item.reason}"))
    for element in (root, *root):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
        element.set("errors", "0")
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _clean(words: str) -> str:
    return _NOT_XML.sub("\ufffd", words)
