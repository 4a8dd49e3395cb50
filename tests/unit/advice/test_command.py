"""The command, as a user runs it, and its page."""

import json
import runpy

from support.tools import ROOT, wheelmatrix

LOG = "[1/2] nvcc -c k.cu\nnvcc fatal   : Unsupported gpu architecture 'sm_120'\n"


def test_a_file_as_json_with_a_toolkit(tmp_path):
    (tmp_path / "build.log").write_text(LOG, "utf-16")
    result = json.loads(
        wheelmatrix("diagnose", tmp_path / "build.log", "--toolkit", "cu126", "--json").stdout
    )
    (finding,) = result["findings"]
    assert (result["schema"], finding["kind"], finding["line"]) == (1, "arch-unsupported-by-toolkit", 2)
    assert finding["cause"] == "The compiler does not know sm_120."
    assert finding["fix"].startswith("sm_120 needs CUDA 12.8 or later; this build has 12.6")


def test_log_text_stays_text():
    log = "::add-mask::x\n\x1b]0;title\x07\x1bcerror\x08 \u202e\n" + LOG + "::error::forged\n"
    shown = wheelmatrix("diagnose", "-", input=log).stdout
    assert "  | ::error::forged" in shown.splitlines()
    assert "\\x1bcerror\\x08 \\u202e" in shown


def test_a_good_log_on_stdin():
    assert wheelmatrix("diagnose", input="Successfully built pkg\n").stdout == "no error found in the log\n"


def test_bad_input(tmp_path):
    assert "No such file" in wheelmatrix("diagnose", tmp_path / "none.log", code=2).stderr
    assert "cuda-12.6" in wheelmatrix("diagnose", "-", "--toolkit", "12", input="", code=2).stderr


def test_the_troubleshooting_page_is_what_the_rules_give():
    script = runpy.run_path(ROOT / "scripts/generate_troubleshooting.py")
    assert script["PAGE"].read_text("utf-8") == script["render"](), "run scripts/generate_troubleshooting.py"
