"""Diagnosing logs that are in memory."""

import io

from wheelmatrix.diagnose.findings import diagnose


def findings_in(log, toolkit=None):
    return diagnose(io.BytesIO(log if isinstance(log, bytes) else log.encode()), toolkit)


def kinds_in(log):
    return [finding.kind for finding in findings_in(log)]
