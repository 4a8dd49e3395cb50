// Picks the wheel that `wheelmatrix select` would, by looking up the answers that offers.py prepared.
//
// A machine is {gpus, driver, platform, python, glibc, level, torch, torchBuild, rocm, feature}.
// A fact that is an empty string is not known, and is never held against a wheel. Three more fields have no
// say in the choice: `otherGpus`, the integrated ones beside a card, `hasNoRocm` and `needsNewTorch`.

const NO_SUPPORT = { verdict: "no", driver: "", steps: [] };

/** Whether a wheel accepts a value. With null for its list, the wheel does not care. */
function acceptsValue(accepted, value) {
  return accepted === null || !value || accepted.includes(value);
}

/** Whether a wheel accepts a version. One that is newer than every option counts as `data.newer`. */
function acceptsVersion(accepted, version, options) {
  // `data.newer` says nothing of free-threaded Pythons, which take no wheel for an earlier one.
  const isNewer = compareVersions(version, options.at(-1)) > 0 && !version.endsWith("t");
  return acceptsValue(accepted, isNewer ? data.newer : version);
}

/** For each fact about a machine other than its GPUs, whether it suits a wheel's terms. */
const SUITS = {
  platform: (terms, machine) => terms.platforms.includes("any") || terms.platforms.includes(machine.platform),
  python: (terms, machine) => acceptsVersion(terms.accepts.pythons, machine.python, data.options.pythons),
  glibc: (terms, machine) => !machine.glibc || compareVersions(machine.glibc, terms.glibc) >= 0,
  level: (terms, machine) => terms.cpuLevel <= machine.level,
  torch: (terms, machine) => acceptsVersion(terms.accepts.torches, machine.torch, data.options.torches),
  torchBuild: (terms, machine) => acceptsValue(terms.accepts.torchBuilds, machine.torchBuild),
  rocm: (terms, machine) => acceptsValue(terms.accepts.rocms, machine.rocm.split(".")[0]),
  feature: (terms, machine) => !machine.feature || machine.feature === terms.feature,
};

function unsuitedFacts(terms, machine) {
  return Object.keys(SUITS).filter((fact) => !SUITS[fact](terms, machine));
}

/** Whether a driver meets a floor. A bare branch, such as 450, stands for its last release. */
function meetsFloor(driver, floor) {
  const floorAsFarAsKnown = versionNumbers(floor).slice(0, versionNumbers(driver).length);
  return compareVersions(driver, floorAsFarAsKnown.join(".")) >= 0;
}

function supportOn(terms, gpu) {
  const table = data.gpuTables[terms.gpuTable];
  const listed = lookUp(table, gpu.arch) ?? lookUp(table, processorOf(gpu.arch));
  if (listed) return listed;
  const isAfterTheTable = isNvidia(gpu) && compareVersions(gpu.arch, data.archAfterTheTable) > 0;
  return (isAfterTheTable && table[data.archAfterTheTable]) || NO_SUPPORT;
}

/** Whether the machine's ROCm is known to be too old for the code. torch brings a ROCm of its own. */
function lacksRocm(terms, gpu, machine) {
  const floor = supportOn(terms, gpu).rocm;
  return Boolean(floor && machine.rocm && !terms.accepts.torches) && !meetsFloor(machine.rocm, floor);
}

function verdictOn(terms, gpu, machine) {
  const { driver } = machine;
  const support = supportOn(terms, gpu);
  if (lacksRocm(terms, gpu, machine)) return "no";
  if (!driver) return support.verdict;
  return support.steps.find((step) => meetsFloor(driver, step.driver))?.verdict ?? "no";
}

function verdictRank(verdict) {
  return data.verdicts.indexOf(verdict);
}

/**
 * Returns how a wheel does on a machine: the facts that stand in its way, the GPUs that it serves and does
 * not serve, and its worst verdict on those that it serves. It can be installed if there is no obstacle.
 */
function evaluate(terms, machine) {
  const obstacles = unsuitedFacts(terms, machine);
  if (terms.failedATest) obstacles.push("failedTest");
  if (!machine.gpus.length) {
    if (!terms.forCpu) obstacles.push("gpu");
    return { obstacles, served: [], unserved: [], verdict: "native" };
  }

  const served = machine.gpus.filter((gpu) => verdictOn(terms, gpu, machine) !== "no");
  const unserved = machine.gpus.filter((gpu) => !served.includes(gpu));
  if (!served.length) {
    const newerDriverHelps = machine.gpus.some((gpu) => supportOn(terms, gpu).verdict !== "no");
    const newerRocmHelps = machine.gpus.some((gpu) => lacksRocm(terms, gpu, machine));
    if (newerRocmHelps) obstacles.push("rocmRelease");
    else obstacles.push(newerDriverHelps ? "driver" : "gpu");
  }
  const ranks = served.map((gpu) => verdictRank(verdictOn(terms, gpu, machine)));
  return { obstacles, served, unserved, verdict: data.verdicts[Math.max(0, ...ranks)] };
}

function evaluateOffers(offers, machine) {
  return offers.map((offer) => ({ offer, ...evaluate(offer.terms, machine) }));
}

/** Returns the best offer with its evaluation, or undefined. The offers come in the order of preference. */
function bestOffer(offers, machine) {
  const installable = evaluateOffers(offers, machine).filter((choice) => !choice.obstacles.length);
  installable.sort(
    (a, b) => a.unserved.length - b.unserved.length || verdictRank(a.verdict) - verdictRank(b.verdict),
  );
  return installable[0];
}

/** Returns the newest of the older releases that has a wheel for the machine, or undefined. */
function olderReleaseFor(release, machine) {
  const serves = (terms) => !evaluate(terms, machine).obstacles.length;
  return release.older.find((older) => older.terms.some(serves));
}
