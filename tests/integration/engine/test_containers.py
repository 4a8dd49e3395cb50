"""Real docker: the layer that readies an image, what a container is given, and pruning."""

import os
import subprocess
import time
import uuid

import pytest
from support import servers
from support.engines import need_engine

from wheelmatrix.engine import containers, images
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.util import net, process, store
from wheelmatrix.util.errors import UnavailableError
from wheelmatrix.util.versions import PythonVersion
from wheelmatrix.vendors.toolkit import Toolkit

pytestmark = pytest.mark.containers

# The layout of a manylinux image: its Pythons, and tools whose environment is made from one of them.
LIKE_MANYLINUX = """
FROM {base}
RUN mkdir -p /opt/python /opt/_internal/tools/bin \\
 && for v in 311 312; do \\
      mkdir -p /opt/_internal/cpython-$v/bin; \\
      echo "echo the image has $v" > /opt/_internal/cpython-$v/bin/python; \\
      ln -s /opt/_internal/cpython-$v /opt/python/cp$v-cp$v; \\
    done \\
 && ln -s /opt/python/cp312-cp312/bin/python /opt/_internal/tools/bin/python \\
 && echo "home = /opt/python/cp312-cp312/bin" > /opt/_internal/tools/pyvenv.cfg
"""


@pytest.fixture(scope="module")
def runtime():
    connected = containers.connect(need_engine("docker"))
    yield connected
    connected.client.close()


@pytest.fixture(scope="module")
def clean_room(runtime):
    return images.clean_room(runtime)


def test_the_images_own_pythons_and_tools_outlive_the_ready_layer(runtime, clean_room):
    dockerfile = LIKE_MANYLINUX.format(base=clean_room)
    name = "wheelmatrix-test/like-manylinux"
    subprocess.run(
        ["docker", "build", "--network=host", "-t", name, "-"], input=dockerfile, text=True, check=True
    )
    base = images.Image(images.find(runtime, name).id, name)

    script = "sh /opt/python/cp311-cp311/bin/python; cd /opt/_internal/tools; sh bin/python; cat pyvenv.cfg; "
    script += "readlink /opt/python/cp312-cp312"
    ready = images.ready(runtime, base, PythonVersion(3, 12))
    assert runtime.run(ready, ["sh", "-c", script]).output.splitlines() == [
        "the image has 311",
        "the image has 312",
        "home = /opt/_internal/cpython-312/bin",
        "/wheelmatrix/venv",
    ]


# The vendor's repository is out of reach, so dnf and rpm are scripts. The time of day marks each build.
WITH_DNF = """
FROM {base}
RUN echo VERSION_ID=8.10 > /etc/os-release && mkdir -p /etc/dnf /etc/yum.repos.d /etc/ld.so.conf.d \\
 && echo "#!/bin/sh" > /usr/bin/ldconfig && chmod +x /usr/bin/ldconfig \\
 && printf '#!/bin/sh\\n%s\\n' '{dnf}' > /usr/bin/dnf \\
 && printf '#!/bin/sh\\ncat /packages\\n' > /usr/bin/rpm && chmod +x /usr/bin/dnf /usr/bin/rpm
"""


def image_with_dnf(runtime, clean_room, dnf):
    dockerfile = WITH_DNF.format(base=clean_room, dnf=dnf)
    name = f"wheelmatrix-test/with-dnf:{store.digest(dockerfile)[:12]}"
    build = ["docker", "build", "--network=host", "--quiet", "--tag", name, "-"]
    return images.Image(subprocess.check_output(build, input=dockerfile, text=True).strip(), "base")


def test_an_image_is_known_by_its_recipe_and_its_packages(runtime, clean_room, tmp_path):
    made = []
    with servers.file_server(tmp_path) as repository:
        fetch = (
            f"exec 3<>/dev/tcp/127.0.0.1/{repository.server_port}; echo GET /newest HTTP/1.0 >&3; echo >&3"
        )
        base = image_with_dnf(runtime, clean_room, f"{fetch}; tail -n 1 <&3 > /packages; date +%N > /when")
        for newest in ("hip-7.1.0", "hip-7.1.0", "hip-7.1.1"):
            (tmp_path / "newest").write_text(newest)
            made.append(images.with_toolkit(runtime, Toolkit("rocm", 7, 1), base))
            runtime.client.api.remove_image(made[-1].identity.partition("@")[0])
    assert len({image.name for image in made}) == 3
    assert made[0].identity == made[1].identity != made[2].identity


def test_an_image_whose_packages_cannot_be_listed_is_known_by_its_id(runtime, clean_room):
    base = image_with_dnf(runtime, clean_room, "date +%N > /when")
    identities = set()
    for _ in range(2):
        made = images.with_toolkit(runtime, Toolkit("rocm", 7, 1), base)
        identities.add(made.identity)
        runtime.client.api.remove_image(made.identity.partition("@")[0])
    assert len(identities) == 2


def test_an_offline_run_uses_a_vendors_image_and_makes_none(runtime, clean_room):
    base = image_with_dnf(runtime, clean_room, f"echo {uuid.uuid4()} > /packages")
    rocm = Toolkit("rocm", 7, 1)
    with pytest.raises(UnavailableError, match="without --offline"):
        images.with_toolkit(runtime, rocm, base, offline=True)
    made = images.with_toolkit(runtime, rocm, base)
    assert images.with_toolkit(runtime, rocm, base, offline=True) == made
    runtime.client.api.remove_image(made.identity.partition("@")[0])


def test_a_failed_image_build_shows_its_cause(runtime, clean_room):
    dnf = "echo Error: cannot download https://me:hunter22@example.org/repomd.xml >&2; exit 1"
    with pytest.raises(
        UnavailableError, match=r"\| Error: cannot download https://\*\*\*@example.org/repomd"
    ):
        images.with_toolkit(runtime, Toolkit("rocm", 7, 1), image_with_dnf(runtime, clean_room, dnf))


@pytest.mark.parametrize(
    ("glibc", "image"),
    [("2.17", "2014"), ("2.24", "2014"), ("2.28", "_2_28"), ("2.31", "_2_28"), ("2.35", "_2_34")],
)
def test_the_stock_image_is_the_newest_that_meets_a_policy(glibc, image):
    assert f"/manylinux{image}_x86_64@sha256:" in images.manylinux_pin(glibc, "x86_64", Pins())


def test_a_container_trusts_our_certificates_and_may_replace_its_own(
    runtime, clean_room, tmp_path, monkeypatch
):
    (bundle := tmp_path / "ca.pem").write_text("ours\n")
    monkeypatch.setenv("SSL_CERT_FILE", str(bundle))
    assert net.ca_bundle() == bundle
    script = f'mkdir -p {tmp_path} && echo theirs > {bundle} && cat "$SSL_CERT_FILE"'
    assert runtime.run(clean_room, ["sh", "-c", script], as_root=True).output == "ours\n"


def test_no_value_of_a_variable_is_on_the_command_line(runtime, clean_room, monkeypatch):
    commands = []
    real_run = process.run
    monkeypatch.setattr(process, "run", lambda argv, **more: commands.append(argv) or real_run(argv, **more))
    monkeypatch.setenv("UV_INDEX", "https://me:hunter2@example.org/simple")

    result = runtime.run(clean_room, ["printenv", "UV_INDEX", "COPY"], env={"COPY": "hunter3"})
    assert result.output.split() == ["https://me:hunter2@example.org/simple", "hunter3"]
    assert commands
    assert "hunter" not in str(commands)


def test_pruning_by_age_goes_by_the_last_use(runtime, clean_room, tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELMATRIX_CACHE_DIR", str(tmp_path))
    arguments = {"BASE": clean_room, "PYTHON": f"cp0-{uuid.uuid4().hex}"}
    tag = images.build_image(runtime, "ready", arguments)
    (stamp,) = tmp_path.glob("locks/*.used")
    # Older than any other image can be, since the engine is shared with other tests.
    days = 40 * 365
    long_ago = time.time() - (days + 1) * 24 * 3600

    os.utime(stamp, (long_ago, long_ago))
    images.build_image(runtime, "ready", arguments)
    assert images.remove_built(runtime, days) == 0

    os.utime(stamp, (long_ago, long_ago))
    assert images.remove_built(runtime, days) == 1
    assert images.find(runtime, tag) is None
