// Picks the wheel that `wheelmatrix select` would, by looking the machine up in the table of answer_table.py.
//
// A machine is {gpus, driver, platform, python, glibc, level, torch, torchBuild, rocm, feature}.
// A fact that is an empty string is not known, and is never held against a wheel. Three more fields have no
// say in the choice: `otherGpus`, the integrated ones beside a card, `hasNoRocm` and `needsNewTorch`.

const NO_SUPPORT = { verdict: "no", driver: "", steps: [] };

/** Returns the values of a fact that a wheel accepts, or undefined if it does not care. */
function accepted(terms, fact) {
  return data.table.value_sets[terms.accepts[fact]];
}

/** Returns the facts about a machine, other than its GPUs, that do not suit a wheel. */
function unsuitedFacts(terms, machine) {
  const values = {
    platform: machine.platform,
    python: machine.python,
    glibc: machine.glibc,
    cpu_level: machine.level,
    torch: machine.torch,
    torch_toolkit: machine.torchBuild,
    rocm: machine.rocm.split(".")[0],
  };
  const isRefused = (fact) => values[fact] && accepted(terms, fact)?.includes(values[fact]) === false;
  const unsuited = Object.keys(values).filter(isRefused);
  if (machine.feature && machine.feature !== terms.feature) unsuited.push("feature");
  return unsuited;
}

/** Whether a driver meets a floor. A bare branch, such as 450, stands for its last release. */
function meetsFloor(driver, floor) {
  const floorAsFarAsKnown = versionNumbers(floor).slice(0, versionNumbers(driver).length);
  return compareVersions(driver, floorAsFarAsKnown.join(".")) >= 0;
}

function supportOn(terms, gpu) {
  const answers = data.table.gpu_answers[terms.gpus] ?? {};
  const fallback = data.table.newer_archs.includes(gpu.arch) ? "newer" : processorOf(gpu.arch);
  return { ...NO_SUPPORT, ...(lookUp(answers, gpu.arch) ?? lookUp(answers, fallback)) };
}

/** Whether the machine's ROCm is known to be too old for the code. torch brings a ROCm of its own. */
function lacksRocm(terms, gpu, machine) {
  const floor = supportOn(terms, gpu).rocm;
  return Boolean(floor && machine.rocm && !accepted(terms, "torch")) && !meetsFloor(machine.rocm, floor);
}

function verdictOn(terms, gpu, machine) {
  const { driver } = machine;
  const support = supportOn(terms, gpu);
  if (lacksRocm(terms, gpu, machine)) return "no";
  if (!driver) return support.verdict;
  return support.steps.find((step) => meetsFloor(driver, step.driver))?.verdict ?? "no";
}

function verdictRank(verdict) {
  return data.table.verdicts.indexOf(verdict);
}

/**
 * Returns how a wheel does on a machine: the facts that stand in its way, the GPUs that it serves and does
 * not serve, and its worst verdict on those that it serves. It can be installed if there is no obstacle.
 */
function evaluate(terms, machine) {
  const obstacles = unsuitedFacts(terms, machine);
  if (terms.failed_a_test) obstacles.push("failedTest");
  if (!machine.gpus.length) {
    if (terms.needs_gpu) obstacles.push("gpu");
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
  return { obstacles, served, unserved, verdict: data.table.verdicts[Math.max(0, ...ranks)] };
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
