import pytest

from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import devices, drivers

NAMES = {
    "sm_35": ["Tesla K40m", "k20"],
    "sm_37": ["Tesla K80"],
    "sm_50": ["GTX 960M", "GeForce 940MX", "GTX 960 Mobile", "Quadro K2200", "gtx750ti"],
    "sm_52": ["GTX 960", "GeForce GTX TITAN X", "Tesla M40 24GB", "Quadro M4000"],
    "sm_53": ["Jetson Nano", "NVIDIA Tegra X1"],
    "sm_60": ["Tesla P100-PCIE-16GB", "GP100"],
    "sm_61": ["1080ti", "GeForce GTX 1060 6GB", "TITAN X (Pascal)", "GeForce GTX 1070 with Max-Q Design"],
    "sm_70": ["Tesla V100-SXM2-32GB", "Tesla V100S-PCIE-32GB", "GRID V100-8Q", "Volta", "V100-32G"],
    "sm_72": ["Xavier", "Jetson Xavier NX"],
    "sm_75": ["T4", "nvidia-tesla-t4", "Quadro RTX 6000", "NVIDIA T1000 8GB", "Turing", "SM 75", "75"],
    "sm_80": [
        "NVIDIA A100-SXM4-40GB MIG 1g.5gb",
        "NVIDIA A100 80GB PCIe",
        "Tesla A100",
        "CUDA 8.0",
        "a100_80gb",
    ],
    "sm_86": [
        "8.6",
        "compute_86",
        "A10G",
        "NVIDIA A10-24Q",
        "A6000",
        "NVIDIA GeForce RTX 3050 Ti Laptop GPU",
        "NVIDIA Corporation GA102 [GeForce RTX 3090] (rev a1)",
        "RTX 2050",
    ],
    "sm_87": ["Orin (nvgpu)", "Jetson Orin Nano", "NVIDIA Jetson AGX Orin Developer Kit"],
    "sm_89": [
        "NVIDIA GeForce RTX 4090",
        "rtx4090",
        "4090",
        "GeForce RTX® 4070 Ti SUPER",
        "NVIDIA RTX 4000 SFF Ada Generation",
        "GPU 0: NVIDIA L40S (UUID: GPU-5f1d)",
        "Ada",
    ],
    "sm_90": [
        "H100 80GB HBM3",
        "NVIDIA H100 NVL",
        "NVIDIA GH200 480GB",
        "GH200 144G HBM3e",
        "sm90a",
        " h200 ",
    ],
    "sm_100": ["NVIDIA B200", "GB200 NVL72", "10.0", "100"],
    "sm_103": ["sm_103", "CC 10.3", "NVIDIA B300 SXM6 AC"],
    "sm_110": ["NVIDIA Thor"],
    "sm_120": ["NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "RTX PRO 6000", "RTX 5090 D"],
    "sm_121": ["NVIDIA GB10", "SM12.1"],
    "sm_130": ["13.0", "sm_130"],
    "gfx900": ["Vega 64", "vega10", "Radeon Instinct MI25"],
    "gfx906": ["AMD Radeon VII", "AMD Instinct MI60 / MI50", "vega20"],
    "gfx90a": ["AMD Instinct MI250X/MI250", "MI-210", "CDNA2"],
    "gfx90a:sramecc+:xnack-": ["amdgcn-amd-amdhsa--gfx90a:xnack-:sramecc+"],
    "gfx942": ["MI300X", "AMD Instinct MI300X VF", "CDNA 3"],
    "gfx1010": ["RX 5700", "navi10", "gfx1010", "Navi 10 [Radeon RX 5600 OEM/5600 XT / 5700/5700 XT]"],
    "gfx1031": ["RX 6800M"],
    "gfx1100": ["Radeon™ RX 7900 XTX", "7900xtx", "AMD Radeon PRO W7900", "Radeon 7900 XTX"],
    "gfx1102": ["GFX1102"],
    "gfx1103": ["AMD Radeon(TM) 780M Graphics"],
    "gfx1151": ["Strix Halo"],
}


@pytest.mark.parametrize(("name", "arch"), [(name, arch) for arch, names in NAMES.items() for name in names])
def test_names_as_people_and_tools_write_them(name, arch):
    assert devices.find(name).arch == arch


AS_TYPED = {
    "sm_35": ["GK208B [GeForce GT 730]"],
    "gfx1030": ["AMD Radeon RX 6800 XT (navi21, LLVM 15.0.7, DRM 3.49)"],
    "sm_37": ["Tesla K80 (sm_37)", "p2.xlarge", "Standard_NC6"],
    "sm_52": ["GRID M60-8Q", "g3s.xlarge", "Standard_NV12s_v3"],
    "sm_60": ["GRID P100C-12Q", "Tesla P100-PCIE...", "VM.GPU2.1"],
    "sm_61": ["P4", "GRID P40-24Q", "GeForce GTX 108...", "EVGA GeForce GTX 1080 Ti FTW"],
    "sm_70": ["Tesla V100-SXM2-32GB-L", "V100-SXM2-32GB-LS", "GRID V100DX-32C", "p3.2xlarge", "NC6s_v3"],
    "sm_75": [
        "GeForce RTX 208...",
        "GRID T4-1B4",
        "GRID RTX6000P-6Q",
        "ml.g4dn.xlarge",
        "Standard_NC4as_T4_v3",
        "nvidia-tesla-t4-vws",
        "00:1e.0 3D controller: NVIDIA Corporation TU104GL [Tesla T4] (rev a1)",
    ],
    "sm_80": [
        "GRID A100D-16C",
        "GRID A100-1-5CME",
        "GRID A100DX-8...",
        "NVIDIA A100-SXM...",
        "NVIDIA A100 80G\u2026",
        "NVIDIA A100-PG509-200",
        "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb",
        "p4de.24xlarge",
        "a2-highgpu-1g",
        "Standard_ND96asr_v4",
        "Standard_NC24ads_A100_v4",
        "gpu_8x_a100_80gb_sxm4",
    ],
    "sm_86": ["g5.12xlarge", "NVIDIA RTXA6000-48Q", "Standard_NV36ads_A10_v5", "VM.GPU.A10.1", "2x RTX 3090"],
    "sm_89": [
        "NVIDIA RTX 6000 Ada Gener...",
        "NVIDIA RTX6000-Ada-48Q",
        "NVIDIA L40S-48Q",
        "L40G",
        "g6e.xlarge",
        "g2-standard-4",
        "MSI GeForce RTX 4090 Gaming X Trio 24G",
    ],
    "sm_90": ["NVIDIA H100XM-80C", "H100L-1-12C", "8xH100", "H100:8", "p5en.48xlarge", "gpu-h100x1-80gb"],
    "sm_100": ["p6-b200.48xlarge", "a4-highgpu-8g"],
    "sm_120": ["NVIDIA RTX PRO 6000 Blac...", "NVIDIA RTX Pro 6000 Blackwell DC-4-96Q", "RTX 6000 Blackwell"],
    "gfx803": ["Ellesmere [Radeon Pro WX 7100]"],
    "gfx942": ["MI-300A", "Standard_ND96isr_MI300X_v5", "BM.GPU.MI300X.8"],
    "gfx1100": ["AMD Radeon PRO W7900 Dual Slot", "AMD Radeon RX 7900 XTX (RADV NAVI31)"],
    "gfx1151": ["AMD Radeon Graphics (RADV GFX1151)", "AMD Radeon Graphics (radeonsi, gfx1151, LLVM 19.1.7)"],
}


@pytest.mark.parametrize(("arch", "names"), AS_TYPED.items())
def test_profiles_cut_names_suffixes_and_instance_types(arch, names):
    found = {name: {gpu.arch for gpu in devices.matches(name)} for name in names}
    assert found == {name: {arch} for name in names}


@pytest.mark.parametrize("name", ["NVIDIA GeForce ...", "NVIDIA RTX 6000...", "NVIDIA A10...", "NVIDIA ..."])
def test_a_name_that_is_cut_too_short_asks_for_the_full_one(name):
    with pytest.raises(InputError, match=r"cut too short\n.*nvidia-smi -L"):
        devices.find(name)


def test_every_name_in_the_table_finds_its_arch():
    sold_with_two_chips = {"GT 630", "GT 640", "GT 730", "GT 740M", "GTX 860M", "Radeon Vega 8"}
    for arch, family in devices.families().items():
        assert devices.find(arch).arch == arch
        for name in (*family.names, *family.chips):
            found = {gpu.arch for gpu in devices.matches(name)}
            assert found == {arch} or (
                found > {arch} and name.removeprefix("GeForce ") in sold_with_two_chips
            )


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("RTX 6000", ["Quadro RTX 6000", "RTX 6000 Ada", "RTX PRO 6000 Blackwell"]),
        ("Titan X", ["sm_52", "sm_61"]),
        ("GTX 860M", ["sm_30", "sm_50"]),
        ("780M", ["GTX 780M", "Radeon 780M"]),
        ("Ampere", ["sm_80", "sm_86"]),
        ("rdna3", ["gfx1100", "gfx1103"]),
    ],
)
def test_an_ambiguous_name_lists_the_choices(name, choices):
    with pytest.raises(InputError, match="ambiguous") as caught:
        devices.find(name)
    assert all(choice in caught.value.cause for choice in choices)


@pytest.mark.parametrize(
    "name",
    [
        "",
        "NVIDIA",
        "Quadro 4000",
        "RTX 6090",
        "Apple M4",
        "M4 Max",
        "AMD A10-7850K",
        "RTX A6000 Ada",
        "RTX 3080 and RTX 4090",
        "m5.large",
        "Standard_D4s_v3",
        "4.8",
        "sm_51",
        "12.8",
        "8",
        "gfx000",
        "gfx11-generic",
        "x" * 9999,
    ],
)
def test_an_unknown_name_is_never_guessed(name):
    with pytest.raises(InputError, match="unknown GPU"):
        devices.find(name)


@pytest.mark.parametrize(
    ("name", "meant"), [("RTX 4009", "RTX 4090"), ("H1000", "H100"), ("MI300Z", "MI300")]
)
def test_a_slip_gets_suggestions(name, meant):
    with pytest.raises(InputError, match=f"did you mean.*{meant}"):
        devices.find(name)


@pytest.mark.parametrize(
    ("spelt", "driver"),
    [
        *[(version, version) for version in ("550.54.14", "535.288.01", "470.86", "535")],
        ("R535", "535"),
        ("nvidia-driver-570", "570"),
        ("Driver Version: 580.178.04", "580.178.04"),
        ("12080", "570"),
        ("11040", "470"),
        ("9010", "387"),
        ("12.4", "550"),
        ("CUDA Version: 13.0", "580"),
        ("cu126", "560"),
    ],
)
def test_driver_spellings(spelt, driver):
    assert drivers.parse(spelt) == driver


@pytest.mark.parametrize("spelt", ["", "new", "55", "12.10", "6.4", "550.54.14.1", "-550"])
def test_what_is_no_driver_is_refused(spelt):
    with pytest.raises(InputError, match="not an NVIDIA driver"):
        drivers.parse(spelt)


def test_drivers_compare_as_numbers():
    assert drivers.at_least("450.102.04", "450.80.02")
    assert drivers.at_least("450", "450.80.02")
    assert not drivers.at_least("450.51", "450.80.02")
