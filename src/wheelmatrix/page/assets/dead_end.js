// Words the answer where no wheel fits: the smallest changes that would give one, each as a link.

/** How far apart two versions are. A free-threaded Python is far from every other. */
function distance(left, right) {
  const rank = (version) => {
    const [major = 0, minor = 0] = versionNumbers(version);
    return major * 100 + minor + (version.endsWith("t") ? 1000 : 0);
  };
  return Math.abs(rank(left) - rank(right));
}

/** Returns the option that a wheel accepts and that is closest to the visitor's own; of two such, the newer. */
function closestTo(own, options, acceptedValues) {
  const newestFirst = options.filter((value) => acceptedValues.includes(value)).sort(compareVersions).reverse();
  return newestFirst.sort((a, b) => distance(a, own) - distance(b, own))[0];
}

function lowestFloor(floor, terms, machine) {
  return inOrderOf(floor, machine.gpus.map((gpu) => supportOn(terms, gpu)))[0];
}

function changeOfRocm(terms, machine) {
  const runtime = accepted(terms, "rocm")?.[0];
  const floor = lowestFloor("rocm", terms, machine)?.rocm;
  const hasFloor = floor && (!runtime || floor.startsWith(`${runtime}.`));
  const wanted = hasFloor ? `ROCm ${floor} or newer` : `ROCm ${rocmTitle(runtime)}`;
  return { field: "rocm", value: hasFloor ? floor : runtime, wanted, own: rocmTitle(machine.rocm) };
}

/** For each obstacle, the field and value that remove it, with the wanted and the visitor's own in words. */
const CHANGES = {
  platform(terms, machine) {
    const [value] = accepted(terms, "platform");
    return { field: "platform", value, wanted: platformTitle(value), own: platformTitle(machine.platform) };
  },
  python(terms, machine) {
    const value = closestTo(machine.python, data.options.pythons, accepted(terms, "python"));
    return { field: "python", value, wanted: `Python ${value}`, own: machine.python };
  },
  glibc(terms, machine) {
    const [value] = accepted(terms, "glibc");
    return { field: "glibc", value, wanted: `glibc ${value} or newer`, own: machine.glibc };
  },
  cpu_level(terms, machine) {
    const [value] = accepted(terms, "cpu_level");
    return { field: "level", value, wanted: `CPU level ${CPU_LEVEL_TITLES[value]}`, own: machine.level };
  },
  torch(terms, machine) {
    const value = closestTo(machine.torch, data.options.torches, accepted(terms, "torch"));
    return { field: "torch", value, wanted: `torch ${value}`, own: machine.torch };
  },
  torch_toolkit(terms, machine) {
    const [value] = accepted(terms, "torch_toolkit");
    const wanted = `a torch built for ${torchBuildTitle(value)}`;
    return { field: "torch-build", value, wanted, own: torchBuildTitle(machine.torchBuild) };
  },
  rocm: changeOfRocm,
  rocmRelease: changeOfRocm,
  feature(terms, machine) {
    const wanted = terms.feature ? `the feature ${terms.feature}` : "no feature";
    return { field: "feature", value: terms.feature, wanted, own: machine.feature };
  },
  driver(terms, machine) {
    const support = lowestFloor("driver", terms, machine);
    return { field: "driver", value: support.driver, wanted: driverFloor(support), own: machine.driver };
  },
};
// What it takes to change a field, where that is more than an install: another system, or another machine.
const EFFORTS = { glibc: 3, level: 4, platform: 5 };

/** Returns what must change for an offer to serve, with the effort, and how far the versions are off. */
function wayTo({ offer, obstacles }, machine) {
  const changeByField = new Map();
  for (const obstacle of obstacles) {
    const change = CHANGES[obstacle](offer.terms, machine);
    changeByField.set(change.field, change);
  }
  const changes = [...changeByField.values()];
  const sum = (cost) => changes.reduce((total, change) => total + cost(change), 0);
  const effort = sum((change) => EFFORTS[change.field] ?? 1);
  return { offer, changes, effort, gap: sum((change) => distance(change.value, change.own)) };
}

/** Returns the ways of the least effort, and for each set of fields only the nearest. */
function easiestWays(choices, machine) {
  const ways = choices.map((choice) => wayTo(choice, machine));
  ways.sort((a, b) => a.effort - b.effort || a.gap - b.gap);
  const wayByFields = new Map();
  for (const way of ways.filter((each) => each.effort === ways[0].effort)) {
    const fields = way.changes.map((change) => change.field).join();
    if (!wayByFields.has(fields)) wayByFields.set(fields, way);
  }
  return [...wayByFields.values()];
}

function linkToWay({ changes }, machine) {
  // "From PyPI" would mean another build under another version of torch.
  const values = machine.torch ? { "torch-build": machine.torchBuild } : {};
  for (const { field, value } of changes) values[field] = value;
  if (changes.some(({ field }) => field === "torch-build")) values["new-torch"] = "yes";
  const texts = changes.map(({ wanted, own }) => `${wanted} (you have ${own})`);
  const link = linkTo(values, listInWords(texts, "and"));
  link.className = "change";
  return link;
}

function deadEnd(release, machine) {
  const evaluated = evaluateOffers(release.offers, machine);
  const forThisGpu = evaluated.filter((choice) => !choice.obstacles.includes("gpu"));
  const sound = forThisGpu.filter((choice) => !choice.obstacles.includes("failedTest"));
  const ways = easiestWays(sound, machine);

  const subject = machine.gpus.length ? yourGpus(machine.gpus) : "a machine with no GPU";
  let reason = `This release has none for ${subject}.`;
  if (ways.length) {
    const fix = ways.length > 1 ? "Any one of these gives you one:" : "There is one with:";
    reason = `This release supports ${subject}, but not with these choices. ${fix}`;
  } else if (forThisGpu.length) {
    reason = `The one for ${subject} failed a test.`;
  }

  const changes = ways.map((way) => linkToWay(way, machine));
  const parts = [reason, ...changes, ...otherWheels(release, machine)];
  return { kind: "no", headline: "No wheel", parts, nearest: ways.map((way) => way.offer) };
}

/** Links to an older release, and to the CPU wheel, where they would serve. */
function otherWheels(release, machine) {
  const links = [];
  const older = olderReleaseFor(release, machine);
  if (older) {
    const textContent = `Release ${older.version} has a wheel for this machine.`;
    links.push(createElement("a", { href: older.href + choicesAsFragment(), textContent }));
  }
  if (machine.gpus.length && bestOffer(release.offers, { ...machine, gpus: [] })) {
    links.push(linkTo({ gpu: NO_GPU }, "The CPU wheel works, without using the GPU."));
  }
  return links;
}
