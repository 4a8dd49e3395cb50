"""Which tests run by default, and how long each may take."""

import os
from pathlib import Path

import pytest
from support import stock_image

# No test asks a registry for the manylinux image.
os.environ["WHEELMATRIX_MANYLINUX_IMAGE"] = stock_image.NAME

TESTS = Path(__file__).parent
# These only end a test that hangs. They leave room for a slow machine that has yet to download toolchains.
TIME_LIMIT_MINUTES = {"unit": 5, "integration": 20, "slow": 240}


def pytest_configure(config):
    """A bare ``pytest`` runs the quick set. With a path, it runs all tests there that are not marked slow."""
    if not config.option.markexpr:
        is_bare = config.args_source is not pytest.Config.ArgsSource.ARGS
        config.option.markexpr = "unit or end_to_end" if is_bare else "not slow"


@pytest.hookimpl(tryfirst=True)  # Before -m selects by marker.
def pytest_collection_modifyitems(items):
    for item in items:
        folder = item.path.relative_to(TESTS).parts[0]
        if folder == "unit":
            item.add_marker(pytest.mark.unit)
        kind = "slow" if item.get_closest_marker("slow") else folder
        item.add_marker(pytest.mark.timeout(TIME_LIMIT_MINUTES[kind] * 60))
