"""Diagnosing logs that are in memory."""

import io

from wheelmatrix.advice.diagnosis import diagnose


def findings_in(log, toolkit=None, in_matrix=False):
    data = log if isinstance(log, bytes) else log.encode()
    return diagnose(io.BytesIO(data), toolkit, in_matrix=in_matrix)


def kinds_in(log):
    return [finding.kind for finding in findings_in(log)]
