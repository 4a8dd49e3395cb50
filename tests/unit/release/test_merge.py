import random

import pytest
from msgspec.structs import replace
from support.manifests import manifest, record

from wheelmatrix.release import evidence, files, merge
from wheelmatrix.release.model import LEVELS, Absence, Evidence, Failure, Provenance, SdistRecord
from wheelmatrix.util.errors import InputError

WHEELS = [record(label=label, python=python) for label in ("a", "b", "c") for python in ("cp311", "cp312")]
WHOLE = manifest(*WHEELS, sources={".": "digest"}, supports=("A100", "A10"))


def shard(*wheels, **fields):
    done = {cell for wheel in wheels for cell in wheel.cells} | {f.cell for f in fields.get("failed", ())}
    pending = tuple(
        Absence(cell=cell.id, reason="another shard") for cell in WHOLE.cells if cell.id not in done
    )
    return replace(WHOLE, wheels=wheels, pending=pending, **fields)


def join(*manifests):
    return merge.merge({f"input{index}": each for index, each in enumerate(manifests)})


def random_shard(rng):
    def result():
        return Evidence(
            level=rng.choice(LEVELS[3:]),
            status=rng.choice(["passed", "passed", "failed", "not-run"]),
            python=rng.choice(["", "3.12"]),
            where=rng.choice("xy"),
            when=rng.choice(["2026-01-01", "2026-01-02"]),
        )

    built, broken, skipped = rng.sample(WHEELS, 3), rng.choice(WHEELS), rng.choice(WHEELS)
    wheels = [
        replace(wheel, evidence=tuple(result() for _ in range(rng.randrange(4))), notes=(rng.choice("mn"),))
        for wheel in built
    ]
    failed = (Failure(cell=broken.cell, kind=rng.choice(["compile", "timeout"])),) * (broken not in built)
    return shard(*wheels, failed=failed, skipped=(Absence(cell=skipped.cell, reason=rng.choice("pq")),))


@pytest.mark.parametrize("seed", range(40))
def test_order_and_repeats_do_not_matter_and_nothing_is_lost(seed):
    rng = random.Random(seed)
    shards = [random_shard(rng) for _ in range(rng.randint(1, 4))]
    merged = join(*shards)
    again = shards + rng.choices(shards, k=2)
    rng.shuffle(again)
    assert files.encode(join(*again)) == files.encode(merged)
    assert join(merged) == join(merged, *shards) == merged
    assert join(join(*again[:2]), join(*again[2:])).wheels == merged.wheels
    by_file = {wheel.file: wheel for wheel in merged.wheels}
    for wheel in (wheel for each in shards for wheel in each.wheels):
        assert set(evidence.failed_levels(wheel)) <= set(evidence.failed_levels(by_file[wheel.file]))
    accounted = {item.cell for item in (*merged.wheels, *merged.failed, *merged.skipped, *merged.pending)}
    assert accounted == {cell.id for cell in WHOLE.cells}


def test_all_shards_give_the_whole_and_fewer_leave_cells_missing():
    assert join(shard(*WHEELS[3:]), shard(), shard(*WHEELS[:3])) == WHOLE
    assert [absence.cell for absence in join(shard(*WHEELS[1:])).pending] == [WHEELS[0].cell]


def test_an_abi3_wheel_serves_the_cells_of_every_copy():
    first, second = (replace(WHEELS[0], cell=wheel.cell, cells=wheel.cells) for wheel in WHEELS[:2])
    merged = join(shard(first, *WHEELS[2:]), shard(second))
    assert (merged.wheels[0].cells, merged.pending) == ((WHEELS[0].cell, WHEELS[1].cell), ())


def test_the_evidence_of_each_runner_is_kept():
    def runner(arch, status):
        return shard(replace(WHEELS[0], evidence=(Evidence(level="load", status=status, gpu_arch=arch),)))

    (wheel,) = join(runner("", "not-run"), runner("sm_80", "passed"), runner("sm_86", "failed")).wheels
    assert [(item.gpu_arch, item.status) for item in wheel.evidence] == [
        ("sm_80", "passed"),
        ("sm_86", "failed"),
    ]
    assert evidence.status(wheel, "load") == "failed"


def test_a_second_try_clears_a_failure_but_the_wheel_that_failed_does_not():
    failed = (Failure(cell=WHEELS[0].cell, kind="timeout"),)
    assert join(shard(failed=failed), shard(WHEELS[0])).failed == ()
    assert join(shard(WHEELS[0], failed=failed), shard(WHEELS[1])).failed == failed


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (shard(plan="another"), "the plan differs between input0 .* and input1"),
        (shard(plan=""), "the plan differs"),
        (shard(sources={".": "edited"}), "the source of '.' differs"),
        (shard(replace(WHEELS[0], sha256="0" * 64)), "the wheel demo-1.0.* differs"),
        (shard(replace(WHEELS[0], file="demo-2.0-py3-none-any.whl")), "the wheel of the cell a-cp311"),
    ],
)
def test_what_does_not_belong_together_is_refused(other, cause):
    with pytest.raises(InputError, match=cause):
        join(shard(WHEELS[0]), other)


def built_from(wheel, source, package="."):
    return replace(wheel, provenance=Provenance(package=package, source=source))


def test_a_release_is_extended_by_wheels_of_its_source_and_by_evidence():
    published = shard(built_from(WHEELS[0], "one"))
    passed = Evidence(level="load", status="passed", sha256=WHEELS[0].sha256)
    later = shard(replace(published.wheels[0], evidence=(passed,)), built_from(WHEELS[1], "one"), plan="new")
    extended = merge.extend(published, later)
    assert extended.wheels == (later.wheels[0], later.wheels[1])
    assert {absence.cell for absence in extended.pending} == {wheel.cell for wheel in WHEELS[2:]}
    assert merge.extend(extended, later) == extended


@pytest.mark.parametrize("package", [".", "../moved"])
def test_a_release_is_never_extended_from_another_source(package):
    published = shard(built_from(WHEELS[0], "one"))
    with pytest.raises(InputError, match=r"the source .*differs between the published release"):
        merge.extend(published, shard(built_from(WHEELS[1], "two", package)))
    assert merge.extend(published, shard(built_from(WHEELS[0], "two", package))).wheels == published.wheels


def test_shards_that_each_made_the_sdist_keep_one():
    first, second = (
        SdistRecord(file="demo-1.0.tar.gz", name="demo", version="1.0", sha256=digit * 64) for digit in "12"
    )
    shards = shard(sdists=(second,)), shard(sdists=(first,)), shard()
    assert join(*shards).sdists == join(*reversed(shards)).sdists == (first,)


def test_a_release_of_an_older_scheme_gains_wheels_of_its_source_alone():
    def of_today(wheel, source, former):
        made = Provenance(package=".", source=source, former_sources=("other", former))
        return shard(replace(wheel, provenance=made))

    release = shard(built_from(WHEELS[0], "old"))
    for wheel in WHEELS[1:3]:
        release = merge.extend(release, of_today(wheel, "3:new", "old"))
    assert len(release.wheels) == 3
    with pytest.raises(InputError, match="differs between the published release"):
        merge.extend(release, of_today(WHEELS[3], "3:edited", "edited"))


def test_wheels_that_asked_git_are_of_one_commit():
    def at(wheel, checkout):
        return shard(replace(wheel, provenance=Provenance(package=".", source="digest", checkout=checkout)))

    first, without_git, second = at(WHEELS[0], "one"), at(WHEELS[1], ""), at(WHEELS[2], "two")
    for together in (join, merge.extend):
        assert len(together(first, without_git).wheels) == 2
        with pytest.raises(InputError, match="differs between"):
            together(first, second)
