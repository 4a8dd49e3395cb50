// Reads the name of a GPU. This repeats vendors/devices.py over its own tables, and a test compares the two.
// A GPU is {name, arch}.

const NAMES = data.gpuNames;
const LONGEST_NAME = 200;

function fullMatch(pattern, text) {
  return new RegExp(`^(?:${pattern})$`).exec(text);
}

function search(pattern, text) {
  return new RegExp(pattern).exec(text);
}

/** Returns every GPU that a name may mean. The name is ambiguous if their archs differ. */
function gpusNamed(name) {
  const text = name.slice(0, LONGEST_NAME).toLowerCase().trim().replace(/\s+/g, " ");
  const arch = nvidiaArch(text) || amdArch(text);
  if (arch) return [{ name: arch, arch }];

  for (const [pattern, gpuName] of NAMES.instanceTypes) {
    const instance = fullMatch(pattern, text);
    if (instance) return gpusByName(gpuName.toLowerCase() || instance[1]);
  }

  const cut = fullMatch(NAMES.patterns.cutShort, text);
  if (cut) return gpusByStart(nameWords(cut[1]), cut[2]);
  if (search(NAMES.patterns.separators, text)) {
    return gpusByParts(text.split(new RegExp(NAMES.patterns.separators)));
  }
  return gpusByName(text);
}

function isCutShort(name) {
  return fullMatch(NAMES.patterns.cutShort, name.trim()) !== null;
}

/** Whether a name may mean a GPU that is no part of a CPU. */
function namesACard(name) {
  const gpus = gpusNamed(name);
  return !gpus.length || gpus.some((gpu) => !data.integratedArchs.includes(processorOf(gpu.arch)));
}

/** Keeps the first GPU of each arch. */
function onePerArch(gpus) {
  return gpus.filter((gpu) => gpu === gpus.find((other) => other.arch === gpu.arch));
}

function describeGpu(gpu) {
  return gpu.name === gpu.arch ? gpu.arch : `${gpu.name} (${gpu.arch})`;
}

function isNvidia(gpu) {
  return gpu.arch.startsWith("sm_");
}

/** Returns gfx90a for gfx90a:xnack-. */
function processorOf(arch) {
  return arch.split(":")[0];
}

function nvidiaArch(text) {
  const capability = fullMatch(NAMES.patterns.capability, text);
  if (!capability) return "";
  const [, prefix, majorDigits, dot, minor] = capability;
  const major = Number(majorDigits);
  const arch = `sm_${major}${minor}`;
  if (NAMES.archs.includes(arch)) return arch;
  // A GPU newer than the table is taken at its word, unless it reads like a CUDA version or a model number.
  if (prefix === "sm" && major >= 10) return arch;
  if (prefix !== "cuda" && dot && major > 12) return arch;
  return "";
}

function amdArch(text) {
  const inBrackets = search(NAMES.patterns.processorInBrackets, text);
  if (inBrackets) return inBrackets[1];
  const target = fullMatch(NAMES.patterns.amdTarget, text);
  if (!target) return "";
  const modes = target[2].split(":").slice(1).sort();
  const features = modes.map((mode) => mode.slice(0, -1));
  if (unique(features).length < features.length) return "";
  return [target[1], ...modes].join(":");
}

function nameWords(name) {
  const plain = name.toLowerCase().replaceAll("_", " ");
  const withoutNoise = plain.replace(new RegExp(NAMES.patterns.noise, "g"), " ");
  return withoutNoise.match(new RegExp(NAMES.patterns.word, "g")) ?? [];
}

/** Returns no words where only a number would be left, as a "Quadro 4000" is no RTX 4000. */
function withoutBrand(words) {
  const rest = words.filter((word) => !NAMES.brands.includes(word));
  return /^[a-z]/.test(rest.join("")) ? rest : [];
}

function gpusByKey(key) {
  const entries = lookUp(NAMES.index, key) ?? [];
  return entries.map(([name, arch]) => ({ name, arch }));
}

function gpusByWords(words) {
  const exact = gpusByKey(words.join(""));
  return exact.length ? exact : gpusByKey(withoutBrand(words).join(""));
}

function gpusByName(text) {
  let words = nameWords(text);
  if (search(NAMES.patterns.laptop, text)) {
    // An older laptop GPU ends in M, and has another chip than the desktop one.
    const laptop = gpusByKey(`${words.join("")}m`);
    if (laptop.length) return laptop;
  }

  let found = gpusByWords(words);
  // Unknown words may follow a model, but only in what says that it is a GPU: "M4 Max" is no Tesla M4.
  const namesAGpu = search(NAMES.patterns.namesAGpu, text);
  while (!found.length && namesAGpu && words.length > 1 && isTrimming(words.at(-1))) {
    words = words.slice(0, -1);
    if (/\d/.test(words.join(""))) found = gpusByWords(words);
  }
  return found;
}

/** Whether a last word can be left out: it is no number, and no generation such as Ada. */
function isTrimming(word) {
  return /^[a-z]+$/.test(word) && !lookUp(NAMES.index, word);
}

/** Reads a name of several parts, such as lspci's "GA102 [GeForce RTX 3090]". */
function gpusByParts(parts) {
  // A bare number continues the part before it, as in "RX 5600/5700".
  const wordy = parts.filter((part) => /^[a-z]/.test(nameWords(part).join("")));
  const named = wordy.map(gpusByName).filter((gpus) => gpus.length);
  const everything = named.flat();
  // A chip's name settles which of two cards of one name this is.
  const isInEveryPart = (gpu) => named.every((gpus) => gpus.some((other) => other.arch === gpu.arch));
  const agreed = everything.filter(isInEveryPart);
  return agreed.length ? agreed : everything;
}

/** Returns the GPUs whose names start so. The word that was cut may be one that the table leaves out. */
function gpusByStart(wholeWords, cutWord) {
  for (const lastWord of [cutWord, ""]) {
    for (const words of [wholeWords, withoutBrand(wholeWords)]) {
      if (wholeWords.length && !words.length) continue;
      const start = [...words, lastWord].join(" ");
      const found = NAMES.shortForms.filter(([spelling]) => `${spelling} `.startsWith(start));
      if (found.length) return found.map(([, name, arch]) => ({ name, arch }));
    }
  }
  return [];
}

/** Splits "A100, T4" into names. Commas also occur inside names that have brackets, such as lspci's. */
function splitGpuNames(text) {
  const separator = /[([]/.test(text) ? /;/ : /[;,]| \+ | and /;
  const names = text.split(separator).map((name) => name.trim());
  return names.filter(Boolean);
}
