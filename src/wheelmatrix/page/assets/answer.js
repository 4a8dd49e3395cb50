// Words the answer to a visitor: which wheel, and what else it takes to run it.
//
// An answer is {kind, headline, parts, offer, nearest}. `kind` colours the headline, and each part is a text
// or an element. `offer` is the wheel to install. If there is none, `nearest` has the offers that come closest.

const HEADLINES = {
  tested: "Built and tested for",
  native: "Built for",
  jit: "Runs on",
  partial: "Only partly built for",
  unknown: "May not run on",
};
const VERDICT_NOTES = {
  jit: "The driver compiles its kernels at first use, which takes a while.",
  partial: "It has only some of its kernels for this GPU.",
};
const CPU_LEVEL_TITLES = { v1: "v1 (any)", v2: "v2 (SSE4)", v3: "v3 (AVX2)", v4: "v4 (AVX-512)" };

function answerFor(release, machine) {
  const choice = bestOffer(release.offers, machine);
  if (!choice) return deadEnd(release, machine);
  const usesInstalledRocm = choice.served.length && accepted(choice.offer.terms, "rocm");
  if (usesInstalledRocm && !machine.rocm && !machine.hasNoRocm) return questionAboutRocm(release, machine);
  return answerWithWheel(choice, machine);
}

/** Returns "your RTX 4090 and H100". */
function yourGpus(gpus) {
  const names = gpus.map((gpu) => (gpu.name === gpu.arch ? `${processorOf(gpu.arch)} GPU` : gpu.name));
  return `your ${listInWords(unique(names), "and")}`;
}

/** Returns a link that changes some of the visitor's choices. */
function linkTo(changes, textContent) {
  return createElement("a", { href: choicesAsFragment(changes), textContent });
}

function platformTitle(platform) {
  return lookUp(data.options.platforms, platform) ?? platform;
}

function torchBuildTitle(build) {
  return lookUp(data.options.torchBuilds, build) ?? build;
}

function rocmTitle(runtime) {
  return lookUp(data.options.rocms, runtime) ?? runtime;
}

/** Returns the supports that have a floor, "driver" or "rocm", from the lowest floor to the highest. */
function inOrderOf(floor, supports) {
  return supports.filter((support) => support[floor]).sort((a, b) => compareVersions(a[floor], b[floor]));
}

function driverFloor(support) {
  const cause = support.driver_function ? `, for ${support.driver_function}` : "";
  return `driver ${support.driver} or newer${cause}`;
}

/** rocminfo does not print ROCm's version, and a wheel imports only with the one that it was built for. */
function questionAboutRocm(release, machine) {
  const hasWheel = (rocm) => bestOffer(release.offers, { ...machine, rocm });
  const runtimes = Object.keys(data.options.rocms).filter(hasWheel);
  const links = runtimes.map((rocm) => linkTo({ rocm }, `I have ROCm ${rocmTitle(rocm)}`));
  const advice = "The wheel must match it. Run hipconfig --version, and choose it above.";
  const parts = [advice, ...links, linkTo({ rocm: NO_ROCM }, "I have no ROCm")];
  return { kind: "unknown", headline: "Which ROCm is installed?", parts };
}

function answerWithWheel(choice, machine) {
  const { offer, served, unserved, verdict } = choice;
  const scope = createElement("span", { className: "scope", textContent: scopeOf(offer, machine) });
  const parts = [`The wheel is ${offer.label}.`];
  if (!served.length) return { kind: "native", headline: "Built for your CPU", parts: [...parts, scope], offer };

  const note = offer.compilesAtRunTime ? "It compiles its kernels at run time." : VERDICT_NOTES[verdict];
  if (note) parts.push(note);
  const tests = verdict === "partial" ? [] : served.map((gpu) => bestTest(offer, gpu));
  parts.push(...unique(tests.filter(Boolean).map(describeTest)));
  const supports = served.map((gpu) => supportOn(offer.terms, gpu));
  const neediest = inOrderOf("driver", supports).at(-1);
  if (neediest && !machine.driver) parts.push(`It needs ${driverFloor(neediest)}.`);
  if (offer.toolkit.startsWith("ROCm")) parts.push(`It is built with ${offer.toolkit}.`);
  const rocm = inOrderOf("rocm", supports).at(-1)?.rocm;
  if (rocm) parts.push(`It needs ROCm ${rocm} or newer.`);
  if (unserved.length) {
    const warning = `It does not run on ${yourGpus(unserved)}. No wheel for these choices serves them all.`;
    parts.push(createElement("b", { textContent: warning }));
  }
  parts.push(...adviceOnOtherAmdGpus(choice, machine), scope);

  const runtimes = accepted(offer.terms, "rocm");
  if (runtimes && machine.hasNoRocm) {
    const headline = `Install ROCm ${listInWords(runtimes.map(rocmTitle), "or")} first`;
    parts.unshift(`Without it, the wheel for ${yourGpus(served)} cannot be imported.`);
    return { kind: "first", headline, parts, offer };
  }
  if (unserved.length) return { kind: "partial", headline: "Not for every GPU", parts, offer };
  const isTested = served.every((gpu, place) => tests[place]?.device === gpu.name);
  const kind = isTested ? "tested" : verdict;
  return { kind, headline: `${HEADLINES[kind]} ${yourGpus(served)}`, parts, offer };
}

/** HIP unpacks a library's kernels for every GPU that it sees, and stops at the first that has none. */
function adviceOnOtherAmdGpus({ offer, served }, machine) {
  const lacksCode = (gpu) => !isNvidia(gpu) && supportOn(offer.terms, gpu).verdict === "no";
  const others = [...machine.gpus, ...machine.otherGpus].filter(lacksCode);
  const wanted = served.filter((gpu) => !isNvidia(gpu));
  if (!others.length || !wanted.length) return [];
  const textContent =
    `HIP may load no kernels while it also sees ${yourGpus(others)}. Set HIP_VISIBLE_DEVICES to ` +
    `${yourGpus(wanted)} alone. It takes numbers, from 0, in the order of rocminfo's GPUs.`;
  return [createElement("span", { className: "advice", textContent })];
}

/** Returns a test on this very model, or else one on another GPU of its arch. */
function bestTest(offer, gpu) {
  const onArch = offer.tests.filter((test) => test.arch === processorOf(gpu.arch));
  return onArch.find((test) => test.device === gpu.name) ?? onArch[0];
}

function describeTest(test) {
  const outcome = test.level === "gpu" ? "passed its tests" : "loaded";
  const driver = test.driver ? ` with driver ${test.driver}` : "";
  return `It ${outcome} on ${test.device}${driver}.`;
}

/** Says which machines a command is for, since the visitor may not have looked at every field. */
function scopeOf(offer, machine) {
  const needs = [];
  if (/x86_64|amd64/.test(machine.platform)) {
    const [level] = accepted(offer.terms, "cpu_level");
    needs.push(level === "v1" ? "any CPU level" : `CPU level ${CPU_LEVEL_TITLES[level]} or higher`);
  }
  if (offer.system) needs.push(`${offer.system} or newer`);
  if (offer.torch) {
    const builds = accepted(offer.terms, "torch_toolkit");
    const builtFor = builds ? ` for ${listInWords(builds.map(torchBuildTitle), "or")}` : "";
    needs.push(`torch ${machine.torch || offer.torch}${builtFor}`);
  }
  const target = `Python ${machine.python} on ${platformTitle(machine.platform)}`;
  const conditions = needs.length ? `, with ${listInWords(needs, "and")}` : "";
  const replacesTorch = stepsBefore(offer, machine).flat().includes("--force-reinstall");
  let reminder = replacesTorch ? " It replaces any torch that is installed." : "";
  if (offer.torch && !machine.torch) reminder += " If you have torch already, choose it above.";
  return `The command is for ${target}${conditions}.${reminder} The download is ${offer.size}.`;
}
