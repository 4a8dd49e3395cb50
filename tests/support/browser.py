"""Visiting the compatibility page in a real Chromium, and a release that is large enough to test it with."""

import contextlib
import itertools

from msgspec.structs import replace

from support import wheelhouses as w

# Without these, Chromium calls home when it starts.
CHROMIUM_FLAGS = ["--no-proxy-server", "--disable-background-networking", "--disable-component-update"]
PYTHONS = ("cp310", "cp311", "cp312", "cp313", "cp314")
ARCH_SETS = {
    "turing": "sm_75",
    "ampere": "sm_80 sm_86 sm_89",
    "hopper": "sm_90 compute_90",
    "blackwell": "sm_100 sm_120",
}


@contextlib.contextmanager
def visits(browser):
    """Give a function that opens a page. It may not load anything, complain or open a dialog."""
    noticed = []
    with contextlib.ExitStack() as stack:

        def visit(url, **options):
            page = stack.enter_context(browser.new_context(**options)).new_page()
            for event in ("console", "pageerror", "dialog"):
                page.on(event, lambda what: noticed.append(what))
            page.on("request", lambda request: request.is_navigation_request() or noticed.append(request))
            page.goto(url)
            return page

        yield visit
    assert noticed == []


def ask(page, gpu, driver="", **choices):
    """Fill in the form, and return the answer."""
    page.fill("#gpu", gpu)
    page.fill("#driver", driver)
    for field, value in choices.items():
        page.select_option(f"#{field.replace('_', '-')}", value)
    return page.inner_text("#answer")


def changes(page):
    """The changes that a dead end offers."""
    return page.locator("#answer .change").all_inner_texts()


def paste(page, text):
    """Paste into the GPU field, and return the answer."""
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("text => navigator.clipboard.writeText(text)", text)
    page.focus("#gpu")
    page.keyboard.press("Control+A")
    page.keyboard.press("Control+V")
    return page.inner_text("#answer")


def large_release(folder):
    """Write a wheelhouse of 245 wheels: 49 variants of a torch extension, for five Pythons."""
    torches = ("2.8", "2.9", "2.10")
    variants = []
    for toolkit, torch, arch_set in itertools.product(("cu126", "cu128", "cu130"), torches, ARCH_SETS):
        # CUDA 12.6 does not know Blackwell, so that variant is one for AVX2 instead.
        if (toolkit, arch_set) == ("cu126", "blackwell"):
            label, archs, level = f"cu126.torch{torch}.v3", "sm_61 sm_75 sm_86 compute_86", "v3"
        else:
            label, archs, level = f"{toolkit}.torch{torch}.{arch_set}", ARCH_SETS[arch_set], "v1"
        variants.append((label, archs, "2_28_x86_64", {"torch": torch, "cpu_level": level}))
    for toolkit, torch in itertools.product(("cu128", "cu130"), torches):
        variants.append(
            (f"{toolkit}.torch{torch}.hopper", ARCH_SETS["hopper"], "2_34_aarch64", {"torch": torch})
        )
    for toolkit, torch in itertools.product(("rocm6.4", "rocm7.0"), torches[1:]):
        archs = "gfx90a:xnack- gfx942 gfx1100"
        variants.append((f"{toolkit}.torch{torch}", archs, "2_28_x86_64", {"torch": torch}))
    variants += [(f"cpu.torch{torch}", "", "2_28_x86_64", {"torch": torch}) for torch in torches]

    built = []
    for (label, archs, platform, fields), python in itertools.product(variants, PYTHONS):
        wheel = w.record(folder, label, archs, tag=f"{python}-{python}-manylinux_{platform}", **fields)
        if label.startswith("rocm"):
            wheel = replace(wheel, needs_rocm=int(label[4]))
        built.append(wheel)
    return w.write(folder, built)
