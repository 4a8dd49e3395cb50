// The form: its options, the machine that it describes, and its copy in the page's address.

const NO_GPU = "None (CPU only)";
const NO_ROCM = "none";
// A dead end's link sets the last of these. It says that the other two name a torch that is yet to be installed.
const TORCH_FIELDS = ["torch", "torch-build", "new-torch"];
const MACHINE_FIELDS = ["gpu", "driver", "rocm", "platform", "python", ...TORCH_FIELDS, "level", "glibc"];
const FIELDS = ["project", ...MACHINE_FIELDS, "feature", "installer"];
// The fields that the visitor has set. The others follow the release, and stay out of the address.
const chosenFields = new Set();

function currentRelease() {
  return data.releases.find((release) => release.project === byId("project").value) ?? data.releases[0];
}

/** Sets a field. A value from a paste or an address that is not among a list's options is added to them. */
function setField(id, value) {
  const field = byId(id);
  field.value = value;
  if (field.value !== value && field.options) {
    field.add(new Option(value, value, false, true));
  }
}

function chooseField(id, value) {
  chosenFields.add(id);
  setField(id, value);
}

/** Fills a list with [value, title] pairs. It keeps the visitor's choice, and otherwise starts at `start`. */
function fillList(id, pairs, start = pairs[0][0]) {
  const value = chosenFields.has(id) ? byId(id).value : start;
  byId(id).replaceChildren(...pairs.map(([optionValue, title]) => new Option(title, optionValue)));
  setField(id, value);
}

function asPairs(values) {
  return values.map((value) => [value, value]);
}

function showField(id, isShown) {
  byId(id).closest("label").hidden = !isShown;
}

/** Fills the lists, and shows the fields that make a difference in this release. */
function offerChoices() {
  const allTerms = currentRelease().offers.map((offer) => offer.terms);
  const valuesIn = (read) => unique(allTerms.flatMap(read)).filter(Boolean).sort(compareVersions);

  const platforms = Object.entries(data.options.platforms);
  const servedPlatforms = valuesIn((terms) => accepted(terms, "platform"));
  const [firstServed] = platforms.find(([platform]) => servedPlatforms.includes(platform)) ?? platforms[0];
  fillList("platform", platforms, firstServed);

  const acceptedPythons = valuesIn((terms) => accepted(terms, "python")).filter((python) => /\d$/.test(python));
  const servedPythons = data.options.pythons.filter((python) => acceptedPythons.includes(python));
  fillList("python", asPairs(data.options.pythons), servedPythons.at(-1));

  const levels = valuesIn((terms) => accepted(terms, "cpu_level")[0]);
  fillList("level", Object.entries(CPU_LEVEL_TITLES), levels[0]);
  const features = valuesIn((terms) => terms.feature);
  fillList("feature", [["", "any"], ...asPairs(features)]);
  fillList("torch", [["", "not installed"], ...asPairs(data.options.torches).reverse()]);
  fillList("torch-build", [["", "from PyPI"], ...Object.entries(data.options.torchBuilds)]);
  const rocms = [...Object.entries(data.options.rocms), ...asPairs(data.options.rocmReleases)];
  rocms.sort(([a], [b]) => compareVersions(b, a));
  fillList("rocm", [["", "(for AMD)"], [NO_ROCM, "not installed"], ...rocms]);

  const usesTorch = allTerms.some((terms) => accepted(terms, "torch"));
  showField("torch", usesTorch);
  showField("torch-build", usesTorch);
  showField("rocm", allTerms.some((terms) => accepted(terms, "rocm")));
  showField("level", levels.some((level) => level !== "v1"));
  showField("feature", features.length > 0);
  showField("gpu", allTerms.some((terms) => terms.gpus !== null));
  showField("driver", allTerms.some((terms) => terms.gpus !== null));
}

/** Puts the fields about the machine back to how the page starts. */
function forgetMachine() {
  for (const id of MACHINE_FIELDS) chosenFields.delete(id);
  for (const input of byId("machine").querySelectorAll("input")) input.value = "";
  showDriverFault("");
  offerChoices();
}

/** Shows what a failing nvidia-smi printed, or with an empty string hides it. */
function showDriverFault(message) {
  byId("driver-fault").hidden = !message;
  byId("driver-fault").textContent =
    `The NVIDIA driver is not working. nvidia-smi says: “${message}” No CUDA wheel can use the GPU until ` +
    "that is fixed. Reboot if the driver was just updated, and otherwise install it again.";
}

/** Returns a field's value. A field that is hidden says nothing. */
function fieldValue(id) {
  return byId(id).closest("label").hidden ? "" : byId(id).value.trim();
}

/** Returns {gpus, otherGpus}, or a question to the visitor if the field does not settle them. */
function readGpuField() {
  const text = fieldValue("gpu");
  if (byId("gpu").closest("label").hidden || /^(none|no gpu|cpu)\b/i.test(text)) return { gpus: [] };
  const names = splitGpuNames(text);
  if (!names.length) {
    return { gpus: [], question: `Name your GPU, such as RTX 4090, MI300X or 8.6, or choose “${NO_GPU}”.` };
  }

  // Beside a card, an integrated GPU has no say.
  const judged = names.some(namesACard) ? names.filter(namesACard) : names;
  const otherGpus = names.filter((name) => !judged.includes(name)).map((name) => gpusNamed(name)[0]);

  const gpusByDescription = new Map();
  for (const name of judged) {
    const candidates = onePerArch(gpusNamed(name));
    if (candidates.length !== 1) return { gpus: [], question: questionAbout(name, candidates) };
    gpusByDescription.set(describeGpu(candidates[0]), candidates[0]);
  }
  return { gpus: [...gpusByDescription.values()], otherGpus };
}

function questionAbout(name, candidates) {
  if (!candidates.length) {
    return (
      `“${name}” is not known here as an NVIDIA or AMD GPU. Pick one from the list, give its arch, ` +
      `such as 8.6 or gfx90a, or choose “${NO_GPU}”.`
    );
  }
  if (isCutShort(name)) {
    return `The name “${name}” is cut too short to tell the GPU. Run nvidia-smi -L, and paste what it prints.`;
  }
  const meanings = listInWords(candidates.map(describeGpu), "or");
  return `“${name}” is ambiguous: it may be ${meanings}. Give the full name, or the arch.`;
}

/** A GH200 or a Jetson comes only with an Arm CPU, whatever the platform was set to before. */
function followGpuWithPlatform() {
  const hasArmCpu = readGpuField().gpus.some((gpu) => data.gpusWithArmCpu.includes(gpu.name));
  if (hasArmCpu) {
    chosenFields.delete("platform");
    setField("platform", "aarch64");
  } else if (!chosenFields.has("platform")) {
    offerChoices();
  }
}

/** Returns the build of the visitor's torch, or undefined if they must say. */
function readTorchBuild(torch, platform) {
  if (!torch) return "";
  if (fieldValue("torch-build")) return fieldValue("torch-build");
  const onPypi = lookUp(data.options.pypiTorchBuilds, platform);
  // Outside Linux, PyPI has only CPU builds.
  return onPypi ? lookUp(onPypi, torch) : "cpu";
}

/** Returns {machine}, and a question to the visitor too if the form does not describe one yet. */
function readForm() {
  const { gpus, otherGpus = [], question: gpuQuestion } = readGpuField();
  const driver = gpus.some(isNvidia) ? readDriver(fieldValue("driver")) : "";
  const platform = fieldValue("platform");
  const glibc = fieldValue("glibc");
  const isGlibc = /^2\.\d\d?$/.test(glibc);
  const torch = fieldValue("torch");
  const torchBuild = readTorchBuild(torch, platform);
  const hasNoRocm = fieldValue("rocm") === NO_ROCM;
  const machine = {
    gpus,
    otherGpus,
    driver: driver ?? "",
    platform,
    python: fieldValue("python"),
    glibc: isGlibc ? glibc : "",
    level: fieldValue("level") || "v1",
    torch,
    torchBuild: torchBuild ?? "",
    needsNewTorch: Boolean(torch && byId("new-torch").value),
    rocm: hasNoRocm ? "" : fieldValue("rocm"),
    hasNoRocm,
    feature: fieldValue("feature"),
  };

  let question = gpuQuestion;
  if (driver === null) {
    question ??= "Give the driver as nvidia-smi prints it, such as 550.54.14, or its CUDA version, such as 12.4.";
  }
  if (glibc && !isGlibc) question ??= "Give glibc's version as ldd --version prints it, such as 2.28.";
  if (torchBuild === undefined) question ??= "Choose what your torch was built for: torch.version.cuda says.";
  return { machine, question };
}

/** Returns the visitor's choices as the end of an address, with some of them changed. */
function choicesAsFragment(changes = {}) {
  const choices = {};
  for (const id of FIELDS.filter((field) => chosenFields.has(field))) {
    choices[id] = byId(id).value;
  }
  return `#${new URLSearchParams({ ...choices, ...changes })}`;
}

function takeChoicesFromAddress() {
  const choices = new URLSearchParams(location.hash.slice(1));
  // The address of a heading holds no choices, and leaves the form as it is.
  if (!FIELDS.some((id) => choices.has(id))) return;
  chosenFields.clear();
  const project = choices.get("project");
  if (data.releases.some((release) => release.project === project)) chooseField("project", project);
  forgetMachine();
  for (const id of FIELDS) {
    if (id !== "project" && choices.has(id)) chooseField(id, choices.get(id));
  }
  if (!choices.has("platform")) followGpuWithPlatform();
}
