// Reads what a visitor pastes: the output of nvidia-smi, amd-smi, rocminfo, lspci, or the page's own probe line.
// A paste may have lost its line breaks, so the tables are read by their borders.

// The first cell of a GPU's row holds its number, its name, and its persistence mode or Windows driver model.
const SMI_ROW = /\|\s+\d+\s+([A-Za-z][^|]*?)\s+(?:On|Off|TCC|WDDM|MCDM|N\/A)\*?\s*\|/g;
// These tables follow that of the GPUs, and a process's path may hold anything.
const SMI_LATER_TABLE = /\|\s*(?:Processes|MIG devices):/;
const SMI_LIST_LINE = /GPU \d+: (.+?) \(UUID/g;
const SMI_QUERY_LINE = /Product Name\s*: (.+)/g;
const SMI_CSV_LINE = /^(?:\d+, )?([A-Za-z][^,\n]*), (\d{3}\.\d+(?:\.\d+)?)\b/gm;
// From driver 610 on, the heading calls it KMD, the kernel mode driver.
const SMI_DRIVER = /(?:Driver|KMD) Version\s*:\s*(\d{3}(?:\.\d+){1,2})/;
const SMI_FAULT = /(?:NVIDIA-SMI (?:has failed|couldn't)|Failed to initialize NVML|Unable to determine the dev).*/;
// The probe prints the exit code, and then the output.
const PROBE_SMI_FAULT = /nvidia-smi: (?!0 )(-?\d+)(?!\d| No devices)(.*)/;
// In amd-smi's table, the first cell of a GPU's row holds its PCI address and its name.
const AMD_SMI_ROW = /\|\s*[\da-f]{4}:[\da-f]{2}:[\da-f]{2}\.\d\s+([^|\s][^|]*?)\s*\|/g;
// lspci has no name for a card that is newer than its database.
const LSPCI_NVIDIA_CARD = /(?:VGA compatible|3D) controller[^:]*: NVIDIA/;
const HIP_RUNTIME = /(?:libamdhip64\.so\.|(?:HIP|ROCm) version\s*: )(\d+(?:\.\d+)?)/gi;
const HIPCONFIG_VERSION = /^(\d+\.\d+)\.\d{5}-[\da-f]*/gm;
const AMD_TARGET = /\bgfx[1-9]\d?\d[\da-f](?::(?:sramecc|xnack)[+-])*(?![\w-])/g;
// The kernel gives an AMD GPU as a number, also where ROCm's tools are not installed. A CPU has 0.
const KFD_TARGET = /gfx_target_version (\d{1,2})(\d\d)(\d\d)\b/g;
const PROBE_PLATFORM = /platform: (?<system>linux|win|macosx)(?:-[\d.]+)?-(?<cpu>\w+)/;
const PROBE_PYTHON = /python: (?<minor>3\.\d+)\.\d+[a-z\d+]*?(?<freeThreaded>t?)(?:\s|$)/;
// The probe prints the lines of torch/version.py, such as `cuda: Optional[str] = '12.8'`.
const TORCH_VARIABLE = /\b(__version__|cuda|hip|rocm)(?:: [^=]{1,30})? = ['"](\d+\.\d+)([^'"]*)/g;
const DRIVER =
  /^(?:nvidia[ -]?)?(?:(?:driver|kmd)[ -]?)?(?:version ?:? ?)?[rv]?([1-9]\d\d(?:\.\d{1,3}){0,2})(?:\.x?)?$/;
const CUDA_WITH_DOT = /^(?:cuda[ -]?(?:umd )?(?:version ?:? ?)?)?(\d\d?)\.(\d)(?:\.\d+)?$/;
const CUDA_LABEL = /^cu(?:da)?(\d\d?)(\d)$/;

/** Whether a text is a tool's output, and not just the names of GPUs. */
function isReport(text) {
  const signs = [/[\n|]|\(UUID|HSA Agents|, \d{3}\.\d+/, SMI_FAULT, HIPCONFIG_VERSION];
  return signs.some((sign) => text.trim().search(sign) >= 0);
}

/** Returns the form's values that a report gives, by the field's id. */
function readReport(pasted) {
  const text = pasted.replaceAll("\u00a0", " ").replaceAll("\r", "");
  const values = {
    gpu: gpusInReport(text),
    driver: driverInReport(text),
    rocm: rocmInReport(text),
    platform: platformInReport(text),
    glibc: text.match(/platform: \S+ glibc (2\.\d+)/)?.[1],
    python: pythonInReport(text),
    level: cpuLevelInReport(text),
    ...torchInReport(text),
  };
  return Object.fromEntries(Object.entries(values).filter(([, value]) => value !== undefined));
}

function firstGroups(pattern, text) {
  return [...text.matchAll(pattern)].map((match) => match[1].trim());
}

function gpusInReport(text) {
  const gpuTable = text.split(SMI_LATER_TABLE)[0];
  const named = [
    ...firstGroups(SMI_ROW, gpuTable),
    ...firstGroups(SMI_LIST_LINE, text),
    ...firstGroups(SMI_QUERY_LINE, text),
    ...firstGroups(SMI_CSV_LINE, text),
    ...firstGroups(AMD_SMI_ROW, gpuTable),
  ];
  const driverFails = Boolean(driverFaultInReport(text));
  const hasCard = named.length > 0 || driverFails;
  let names = [...named, ...amdTargetsInReport(gpuTable, hasCard)];
  // A failing driver hides its card, which still comes before an integrated GPU.
  if (driverFails) return names.filter(namesACard).map(tidyName).join("; ");
  // The probe looks for GPUs after it has reported on ROCm.
  if (!names.length && /rocm: /.test(text) && PROBE_PLATFORM.test(text)) {
    return text.includes("nvidia-smi: 0") ? "" : NO_GPU;
  }
  if (!names.length && !text.includes("|")) names = linesThatNameGpus(text);
  if (!names.length) return SMI_DRIVER.test(text) ? "" : undefined;
  return unique(names.map(tidyName)).join("; ");
}

/**
 * HSA_OVERRIDE_GFX_VERSION changes what rocminfo says and ROCm runs, and not what the kernel says. So rocminfo
 * counts, unless it would turn an integrated GPU beside a card into a second card.
 */
function amdTargetsInReport(text, hasCard) {
  const fromKernel = [...text.matchAll(KFD_TARGET)].map(
    ([, major, minor, step]) => `gfx${major}${Number(minor)}${Number(step).toString(16)}`,
  );
  const fromRocminfo = text.match(AMD_TARGET);
  const onlyIntegrated = fromKernel.length > 0 && !fromKernel.some(namesACard);
  const targets = unique(!fromRocminfo || (hasCard && onlyIntegrated) ? fromKernel : fromRocminfo);
  // rocminfo names each GPU twice, and the second time with its modes.
  return targets.filter((target) => !targets.some((other) => other.startsWith(`${target}:`)));
}

/** Reads a plain list, such as lspci's. A number alone on a line is no GPU, unless it is a capability. */
function linesThatNameGpus(text) {
  const lines = text.split("\n").map((line) => line.trim());
  return lines.filter((line) => LSPCI_NVIDIA_CARD.test(line) || (!/^\d+$/.test(line) && gpusNamed(line).length));
}

/** Returns the table's name for a GPU, where that leaves no more doubt than the name as it was printed. */
function tidyName(printed) {
  const gpus = gpusNamed(printed);
  if (onePerArch(gpus).length !== 1) return printed;
  if (isCutShort(printed) && unique(gpus.map((gpu) => gpu.name)).length > 1) return printed;
  return onePerArch(gpusNamed(gpus[0].name)).length === 1 ? gpus[0].name : printed;
}

function driverInReport(text) {
  const [csvLine] = text.matchAll(SMI_CSV_LINE);
  return text.match(SMI_DRIVER)?.[1] ?? csvLine?.[2];
}

/** Returns what a failing nvidia-smi printed, or an empty string. */
function driverFaultInReport(text) {
  const [, exitCode, output] = text.match(PROBE_SMI_FAULT) ?? [];
  const message = text.match(SMI_FAULT)?.[0] ?? (exitCode ? output.trim() || `exit code ${exitCode}` : "");
  return message.trim().slice(0, LONGEST_NAME);
}

/** Of several installed ROCms, returns the newest that the release has a wheel for. */
function rocmInReport(text) {
  if (text.includes("rocm: none")) return NO_ROCM;
  const versions = [...firstGroups(HIP_RUNTIME, text), ...firstGroups(HIPCONFIG_VERSION, text)];
  // amd-smi gives ROCm's version, whose major number may not be that of its HIP runtime.
  const runtimes = versions.map((version) => lookUp(data.hipOfRocm, version.split(".")[0]) ?? version);
  const newestFirst = runtimes.sort(compareVersions).reverse();
  const served = currentRelease().offers.flatMap((offer) => accepted(offer.terms, "rocm") ?? []);
  return newestFirst.find((rocm) => served.includes(rocm.split(".")[0])) ?? newestFirst[0];
}

function platformInReport(text) {
  const probe = text.match(PROBE_PLATFORM)?.groups;
  if (!probe) return /\s(?:WDDM|TCC|MCDM)\*?\s*\|/.test(text) ? "win_amd64" : undefined;
  if (probe.system === "win") return `win_${probe.cpu}`;
  if (probe.system === "macosx") return probe.cpu === "x86_64" ? "macos_x86_64" : "macos_arm64";
  return /platform: \S+ glibc/.test(text) ? probe.cpu : `musl_${probe.cpu}`;
}

function pythonInReport(text) {
  const python = text.match(PROBE_PYTHON)?.groups;
  return python && python.minor + python.freeThreaded;
}

function cpuLevelInReport(text) {
  const flags = text.match(/\bflags\s*: (.*)/i)?.[1].split(" ");
  if (!flags?.includes("sse2")) return undefined;
  let level = "v1";
  for (const [nextLevel, neededFlags] of Object.entries(data.cpuFlags)) {
    if (!neededFlags.every((flag) => flags.includes(flag))) break;
    level = nextLevel;
  }
  return level;
}

function torchInReport(text) {
  if (text.includes("torch: none")) return { torch: "", "torch-build": "" };
  const variables = [...text.matchAll(TORCH_VARIABLE)].map(([, name, release, rest]) => [name, { release, rest }]);
  const { __version__: torch, cuda, hip, rocm } = Object.fromEntries(variables);
  if (!torch) return {};
  const major = (toolkit) => versionNumbers(toolkit.release)[0];
  let build = "cpu";
  if (cuda) {
    build = `cuda-${major(cuda)}`;
  } else if (rocm ?? hip) {
    // ROCm 10 has HIP 7. A torch that has no `rocm` may still name it in its label.
    build = `rocm-${rocm ? major(rocm) : (torch.rest.match(/\+rocm(\d+)/)?.[1] ?? major(hip))}`;
  }
  return { torch: torch.release, "torch-build": build };
}

/** Returns a driver's version, from that or from its CUDA version. Returns null if the text is neither. */
function readDriver(typed) {
  const text = typed.trim().toLowerCase();
  if (!text) return "";
  const driver = text.match(DRIVER);
  if (driver) return driver[1];

  const numbers = text.match(CUDA_WITH_DOT) ?? text.match(CUDA_LABEL);
  if (!numbers) return null;
  const cuda = `${numbers[1]}.${numbers[2]}`;
  const newestKnown = Object.keys(data.driversByCuda).at(-1);
  if (compareVersions(cuda, newestKnown) > 0) return data.driverAfterTheTable;
  return lookUp(data.driversByCuda, cuda) ?? null;
}
