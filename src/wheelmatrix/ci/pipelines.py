"""Dividing a plan between runners, in the forms that GitHub Actions, GitLab CI and Slurm take.

A *shard* is a set of whole jobs, which one runner builds. Where there are more runners than jobs, a
shard's files are first precompiled on several of them, and each of those makes one *share*.
"""

import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wheelmatrix.planning import shards, toolchain_rules
from wheelmatrix.planning.model import Compile, Plan
from wheelmatrix.planning.shards import CompileTimes
from wheelmatrix.util.errors import InputError
from wheelmatrix.util.versions import Platform

GITHUB_JOBS = 256
DEFAULT_SHARDS = 32
GITHUB_RUNNERS = {"x86_64": "ubuntu-24.04", "aarch64": "ubuntu-24.04-arm"}
_GITLAB_RUNNERS = {"x86_64": "", "aarch64": "saas-linux-small-arm64"}
_GITLAB_PRELUDE = Path(__file__).with_name("gitlab_prelude.sh")
# GitLab caches only what lies in the checkout.
_GITLAB_CACHE = ".wheelmatrix-cache"
_TIMED_OUT = 124


class Shard(NamedTuple):
    """``str`` gives what ``--shard`` takes."""

    number: int
    total: int
    platform: Platform
    shares: tuple[str, ...]
    """What ``--precompile`` takes for each of its shares; empty if one runner compiles it all."""

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


def split(plan: Plan, runners: int | None) -> list[Shard]:
    """The shards for this many runners, each with work for one platform.

    Setting up a runner takes minutes, so no job is shared out unless the user has given a number.
    """
    from wheelmatrix.builder import siblings  # It is slow to import, and a plain `plan` does without.

    most = DEFAULT_SHARDS if runners is None else runners
    platforms = len({cell.platform for cell in plan.cells})
    if most < platforms:
        raise InputError(f"{most} is too few shards for this matrix", f"pass --shards {platforms} or more")

    times = shards.times_for_matrix(plan.file)
    tied = siblings.graph_of(plan).tied(plan.jobs)
    total = min(most, shards.most_with_work(tied))
    jobs_by_shard = shards.assign(tied, total, times)
    spare_runners = 0 if runners is None else min(runners, shards.MAX_SHARDS) - total
    share_counts = _share_counts(jobs_by_shard, spare_runners, times)

    found = []
    for number, (jobs, count) in enumerate(zip(jobs_by_shard, share_counts, strict=True), 1):
        shares = tuple(f"{share}/{count}" for share in range(1, count + 1)) if count > 1 else ()
        found.append(Shard(number, total, shards.platform_of(jobs), shares))
    return found


def github(
    plan: Plan, runners: int | None, labels: Mapping[str, str], gpu_runners: Sequence[str]
) -> dict[str, Any]:
    """The values for ``strategy.matrix`` of the build job, the smoke job and any precompile job."""
    if len(gpu_runners) > GITHUB_JOBS:
        raise InputError(f"GitHub runs at most {GITHUB_JOBS} jobs of a matrix", "name fewer GPU runners")
    if runners is not None:
        runners = min(runners, GITHUB_JOBS)
    labels = {**GITHUB_RUNNERS, **labels}

    build = []
    precompile = []
    for shard in split(plan, runners):
        runner = labels[shard.platform].split(",")
        entry = {
            "index": shard.number,
            "shard": str(shard),
            "platform": shard.platform.value,
            "runner": runner,
        }
        build.append(entry)
        for part, share in enumerate(shard.shares, 1):
            precompile.append({**entry, "part": part, "share": share})
    smoke = [{"index": index, "runner": runner.split(",")} for index, runner in enumerate(gpu_runners, 1)]

    matrices = {"build": {"include": build}, "smoke": {"include": smoke}}
    if precompile:
        matrices["precompile"] = {"include": precompile}
    return matrices


def gitlab(
    plan: Plan,
    file: str,
    runners: int | None,
    labels: Mapping[str, str],
    gpu_runners: Sequence[str],
    choice: Sequence[str] = (),
) -> dict[str, Any]:
    """A child pipeline: the shares, the shards, smoke on each GPU runner, and a merge into wheelhouse/.

    ``choice`` holds the flags that chose the plan's cells, which each build must repeat.
    """
    if not plan.jobs:  # GitLab refuses a pipeline with no job.
        return {"workflow": {"rules": [{"when": "always"}]}, "nothing is missing": {"script": ["true"]}}
    merge = "merge --allow-pending" if any(flag.startswith("--only") for flag in choice) else "merge"
    matrix_flag = f"-f {shlex.quote(file)}"
    labels = {**_GITLAB_RUNNERS, **labels}
    jobs: dict[str, Any] = {}

    build_jobs = []
    for shard in split(plan, runners):
        build = " ".join(["build", matrix_flag, *map(shlex.quote, choice), f"--shard {shard}"])
        share_folders = {}
        for part, share in enumerate(shard.shares, 1):
            name, folder = f"precompile {share} of {shard}", f"shares/{shard.number}-{part}"
            command = f"{build} --precompile {share} -o {folder}"
            job = _gitlab_job("precompile", labels[shard.platform], [command], artifact=folder)
            # The build compiles whatever a share lacks.
            jobs[name] = _resumable(job, cache_key=f"{shard.number}-{part}") | {"allow_failure": True}
            share_folders[name] = folder

        folder = f"shards/{shard.number}"
        command = f"{build} -o {folder}"
        if share_folders:
            command += f" --precompiled {' '.join(share_folders.values())}"
        job = _gitlab_job(
            "build", labels[shard.platform], [command], artifact=folder, inputs=list(share_folders)
        )
        build_jobs.append(f"build {shard}")
        jobs[build_jobs[-1]] = _resumable(job, cache_key=str(shard.number))

    smoke_jobs = []
    for index, runner in enumerate(gpu_runners, 1):
        folder = f"smoke/{index}"
        commands = [f"{merge} shards/* -o {folder}", f"smoke {folder} {matrix_flag}"]
        smoke_jobs.append(f"smoke {index}")
        # Artifacts are limited in size, and the evidence is all that a GPU runner has to send back.
        jobs[smoke_jobs[-1]] = _gitlab_job("smoke", runner, commands, f"{folder}/manifest.json", build_jobs)

    parts = "shards/* smoke/*" if smoke_jobs else "shards/*"
    command = f"{merge} {parts} -o wheelhouse"
    jobs["merge"] = _gitlab_job("merge", labels["x86_64"], [command], "wheelhouse", build_jobs + smoke_jobs)

    stages = ["build", "smoke", "merge"]
    if any(job["stage"] == "precompile" for job in jobs.values()):
        stages.insert(0, "precompile")
    return {
        # With no rules, jobs run only for branches and tags, and a merge request's pipeline is empty.
        "workflow": {"rules": [{"when": "always"}]},
        "stages": stages,
        "default": {"image": "python:3.12", "before_script": [_gitlab_prelude()]},
        **jobs,
    }


def slurm(plan: Plan, runners: int | None) -> str:
    """A line for each task of two arrays: ``precompile SHARD SHARE``, and ``build SHARD``."""
    precompile = []
    build = []
    for shard in split(plan, runners):
        precompile += [f"precompile {shard} {share}" for share in shard.shares]
        build.append(f"build {shard}")
    return "\n".join(precompile + build)


def warnings_about_runners(plan: Plan, service: str, own_runners: Collection[str]) -> list[str]:
    """Return a warning for the cells that a pipeline would give to a runner that cannot build them."""
    warnings = []
    for job in plan.jobs:
        if job.platform in own_runners:
            continue
        title = job.toolkit.title
        toolchain = toolchain_rules.on_plain_machine(job)
        own_runner = f"name your own with --runner {job.platform}=LABELS"
        if toolchain == "system" and job.toolkit.is_for_gpu:
            warnings.append(
                f"a hosted runner has no {title}; leave `toolchain` and `engine` unset, or {own_runner}"
            )
        elif toolchain == "image" and service == "gitlab":
            warnings.append(
                f"{title} is built in an image, and a job on GitLab's hosted runners can start none; "
                + own_runner
            )
    return list(dict.fromkeys(warnings))


def _share_counts(
    jobs_by_shard: Sequence[Sequence[Compile]], spare_runners: int, times: CompileTimes
) -> list[int]:
    """How many runners each shard gets. Each spare one goes where the runners have the most to do."""
    counts = [1] * len(jobs_by_shard)
    if not spare_runners:
        return counts

    # With runners to spare, each shard is one family or combined wheel, whose jobs compile the same files.
    recorded = [times.of(jobs[0]) for jobs in jobs_by_shard]
    is_all_recorded = all(times.of(job) for jobs in jobs_by_shard for job in jobs)
    work = [_work(jobs, times if is_all_recorded else None) for jobs in jobs_by_shard]

    for _ in range(spare_runners):
        # A file is not divided, so a shard of known files cannot use more runners than it has files.
        can_use_more = [
            index for index, files in enumerate(recorded) if not files or counts[index] < len(files)
        ]
        if not can_use_more:
            break
        busiest = max(can_use_more, key=lambda index: work[index] / counts[index])
        counts[busiest] += 1
    return counts


def _work(jobs: Sequence[Compile], times: CompileTimes | None) -> float:
    """What a shard costs: in recorded seconds, or else by estimate."""
    families = shards.families(jobs)
    if times:
        return sum(sum(times.of(family[0]).values()) for family in families)
    return sum(shards.cost(family) for family in families)


def _gitlab_job(
    stage: str, labels: str, commands: Sequence[str], artifact: str, inputs: Sequence[str] = ()
) -> dict[str, Any]:
    """A job that runs wheelmatrix's ``commands`` with the artifacts of the jobs named in ``inputs``."""
    job: dict[str, Any] = {"stage": stage}
    if labels:
        job["tags"] = labels.split(",")
    job["dependencies"] = list(inputs)
    job["variables"] = {
        # A version may come from the tags, and GitLab clones 20 commits by default.
        "GIT_DEPTH": "0",
        "GIT_SUBMODULE_STRATEGY": "recursive",
        "WHEELMATRIX_ARTIFACT": artifact,
    }
    job["script"] = [f"wheelmatrix {command}" for command in commands]
    job["artifacts"] = {"paths": [artifact], "when": "always"}
    return job


def _resumable(job: dict[str, Any], cache_key: str) -> dict[str, Any]:
    """The job, so that it keeps what it has compiled and is tried again when its time runs out."""
    return job | {
        "variables": job["variables"] | {"WHEELMATRIX_CACHE_DIR": f"$CI_PROJECT_DIR/{_GITLAB_CACHE}"},
        "cache": {"key": f"wheelmatrix-{cache_key}", "paths": [f"{_GITLAB_CACHE}/objects"], "when": "always"},
        "retry": {"max": 2, "exit_codes": [_TIMED_OUT]},
    }


def _gitlab_prelude() -> str:
    lines = _GITLAB_PRELUDE.read_text().splitlines()
    return "\n".join(line for line in lines if line and not line.lstrip().startswith("#"))
