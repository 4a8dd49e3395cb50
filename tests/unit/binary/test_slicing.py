import tempfile
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import wheels
from support.wheels import bundle, entry, fatbin, library

from wheelmatrix.binary import compaction, compression, finder, limits, slicing
from wheelmatrix.binary.fatbin import Fatbin
from wheelmatrix.binary.span import Span
from wheelmatrix.util.errors import FailedError
from wheelmatrix.vendors import gpu_rule


def cut(data, *wanted):
    with tempfile.TemporaryFile() as target:
        if not slicing.cut(Span.of_bytes(data), frozenset(wanted), target, limits.Budget(0)):
            return data
        return Span.of_file(target).read()


def images(data):
    """For each container, its images' bytes by arch."""
    found = finder.scan(Span.of_bytes(data), limits.Budget(0))
    return [{e.arch: e.span.read() for e in each.container.entries if e.image} for each in found]


@pytest.mark.parametrize(
    ("held", "wanted", "kept"),
    [
        ("sm_80 sm_90 compute_90", "sm_90", "sm_90"),
        ("sm_80 sm_90 compute_90", "sm_80 compute_90", "sm_80 compute_90"),
        ("sm_80 sm_90 sm_90a", "sm_90", "sm_90 sm_90a"),
        ("sm_90 sm_100f sm_100a sm_120", "sm_100", "sm_100f sm_100a"),
        ("sm_75 sm_80 sm_89 sm_90", "sm_86", "sm_80"),
        ("sm_75 sm_80 compute_80", "sm_90", "compute_80"),
        ("sm_80 sm_90 sm_100 sm_120", "sm_90 compute_90", "sm_90 sm_100 sm_120"),
        ("sm_80 compute_75", "sm_86 compute_75", "sm_80 compute_75"),
        ("sm_90a", "sm_80", ""),
        ("gfx908 gfx90a:xnack+ gfx90a:xnack-", "gfx90a", "gfx90a:xnack+ gfx90a:xnack-"),
        ("gfx908 gfx90a:xnack+ gfx90a:xnack-", "gfx90a:xnack-", "gfx90a:xnack-"),
        ("gfx908 gfx90a", "gfx90a:xnack-", "gfx90a"),
        ("gfx90a gfx11-generic", "gfx1100", "gfx11-generic"),
    ],
)
def test_what_a_container_keeps(held, wanted, kept):
    assert slicing.kept_archs(frozenset(held.split()), frozenset(wanted.split())) == set(kept.split())


def test_kept_entries_move_to_the_front_and_nothing_else_changes():
    lto = entry("sm_80", kind=8)
    untouched = {"relocatable": [fatbin("sm_80", "sm_90")], "data": fatbin("sm_80", "sm_90"), "needed": ["a"]}
    whole, kept = fatbin("sm_80", lto, "sm_90"), fatbin(lto, "sm_90")
    expected = library(*[kept.ljust(len(whole), b"\0")] * 2, **untouched)
    assert cut(library(whole, whole, **untouched), "sm_90") == expected


def test_a_container_is_never_emptied_nor_left_without_kernels():
    container = fatbin(entry("sm_100", size=900), entry("sm_103", kernels=False), entry("sm_120"))
    sliced = images(cut(library(container, bundle("gfx908", "gfx90a")), "sm_80"))
    assert [list(each) for each in sliced] == [["sm_120"], ["gfx908"]]


def test_a_static_archive_keeps_its_layout():
    whole = wheels.static_archive(
        b"odd", library(fatbin("sm_80", "sm_90")), library(fatbin("sm_80", "sm_90"))
    )
    assert len(cut(whole, "sm_90")) == len(whole)
    assert [list(each) for each in images(cut(whole, "sm_90"))] == [["sm_90"], ["sm_90"]]


def test_a_loose_bundle_is_what_the_bundler_would_have_written():
    assert cut(bundle("gfx908", "gfx90a"), "gfx90a") == bundle("gfx90a")


def test_a_compressed_bundle_that_would_not_fit_stays_whole(monkeypatch):
    monkeypatch.setattr(compression, "pack", lambda *_, room: False)
    packed = bundle("gfx908", "gfx90a", compression="zstd")
    sliced = images(cut(library(fatbin("sm_80", "sm_90"), packed), "sm_90", "gfx90a"))
    assert [list(each) for each in sliced] == [["sm_90"], ["gfx908", "gfx90a"]]


def test_a_wrong_result_is_not_trusted(monkeypatch):
    monkeypatch.setattr(Fatbin, "write", lambda _, kept, target: target.write(fatbin("sm_90", size=8)))
    with pytest.raises(FailedError, match="does not hold the images"):
        cut(library(fatbin("sm_80", "sm_90")), "sm_90")


NVIDIA = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_90a", "sm_100f", "sm_120", "compute_75", "compute_90"]
AMD = ["gfx906", "gfx90a:xnack+", "gfx90a:xnack-", "gfx1100", "gfx11-generic"]


def some(names):
    return st.lists(st.sampled_from(names), min_size=1, max_size=5, unique=True)


FATBINS = st.builds(
    lambda a, c: fatbin(*a, compression=c), some(NVIDIA), st.sampled_from(["", "lz4", "zstd"])
)
BUNDLES = st.builds(
    lambda a, c, v: bundle(*a, compression=c, version=v),
    some(AMD),
    st.sampled_from(["", "zlib", "zstd"]),
    st.integers(1, 3),
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(FATBINS | BUNDLES, min_size=1, max_size=3), some(NVIDIA + AMD))
def test_slice_then_read(containers, wanted):
    whole = library(*containers)
    sliced = cut(whole, *wanted)
    assert len(sliced) == len(whole)
    assert cut(sliced, *wanted) == sliced
    for before, after in zip(images(whole), images(sliced), strict=True):
        assert after
        assert after.items() <= before.items()
        assert set(wanted) & set(before) <= set(after)
        for gpu in (gpu for arch in wanted for gpu in gpu_rule.reach(arch)):
            assert gpu_rule.candidates(after, gpu) or not gpu_rule.candidates(before, gpu)


def test_compaction_does_not_keep_the_parsed_containers():
    count = 2000
    with tempfile.TemporaryFile() as file:
        file.write(library(*[fatbin("sm_80", "sm_90")] * count))
        tracemalloc.start()
        try:
            compaction.compact(file)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < 500 * count
