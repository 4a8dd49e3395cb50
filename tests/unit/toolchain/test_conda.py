import asyncio
import functools
import hashlib
import http.server
import io
import json
import tarfile
import threading

import pytest
from support.waiting import until_it_calls

from wheelmatrix.toolchain import conda
from wheelmatrix.toolchain.conda import JoiningLoop
from wheelmatrix.util.errors import UnavailableError


def package_file():
    index = {"name": "tool", "version": "1", "build": "0", "build_number": 0, "subdir": "linux-64"}
    files = {"info/index.json": json.dumps(index), "info/files": "bin/tool\n", "bin/tool": "whole"}
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:bz2") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content.encode()))
    return buffer.getvalue()


def test_a_download_cut_short_installs_nothing_and_the_next_try_works(tmp_path, monkeypatch):
    whole = package_file()
    package = conda.Package("linux-64/tool-1-0.tar.bz2", hashlib.sha256(whole).hexdigest())
    (served := tmp_path / "mirror" / package.file).parent.mkdir(parents=True)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("WHEELMATRIX_CONDA_CHANNEL", f"http://127.0.0.1:{server.server_port}/mirror")
        monkeypatch.setenv("WHEELMATRIX_CACHE_DIR", str(tmp_path / "cache"))
        try:
            served.write_bytes(whole[:-40])
            with pytest.raises(UnavailableError, match="cannot install"):
                conda.install("tool", [package])
            assert not any(tmp_path.glob("cache/toolchains/*"))
            served.write_bytes(whole)
            assert (conda.install("tool", [package]) / "bin/tool").read_text() == "whole"
        finally:
            server.shutdown()


def test_the_loop_outlasts_a_thread_that_is_still_handing_over_its_result(monkeypatch):
    order = []
    has_begun = threading.Event()
    closer = threading.current_thread()

    def slowly(*args, **options):
        has_begun.set()
        until_it_calls(closer, JoiningLoop.close)
        order.append("handed over")

    monkeypatch.setattr(asyncio.SelectorEventLoop, "call_soon_threadsafe", slowly)
    loop = JoiningLoop()
    threading.Thread(target=loop.call_soon_threadsafe, args=[print]).start()
    has_begun.wait()
    loop.close()
    assert order == ["handed over"]
