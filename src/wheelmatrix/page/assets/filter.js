// Narrows the grid and the cards of a release to the variants that suit the visitor's choices.

/**
 * Returns the keys of the variants to show. Variants that differ only in their torch, feature or CPU level
 * have the same column, so only one of them is shown: the chosen one, or else the most preferred.
 */
function variantsToShow(release, machine, answer) {
  const named = answer.offer ? [answer.offer] : (answer.nearest ?? []);
  // Where no variant suits every choice, those that miss the fewest take their place.
  const misses = release.offers.map((offer) => unsuitedFacts(offer.terms, machine).length);
  const fewest = Math.min(...misses);
  const suiting = release.offers.filter((_, place) => misses[place] === fewest);

  const offerByFamily = new Map();
  for (const offer of [...named, ...suiting]) {
    if (!offerByFamily.has(offer.family)) offerByFamily.set(offer.family, offer);
  }
  let shown = [...offerByFamily.values()];
  // The variants for other GPUs are worth seeing, but only while there is room for them.
  if (named.length && shown.length > data.mostColumns) {
    shown = shown.filter((offer) => !evaluate(offer.terms, machine).obstacles.length);
  }
  return new Set([...named, ...shown].map((offer) => offer.variant));
}

function filterRelease(article, release, machine, answer) {
  const cards = [...article.querySelectorAll(".variants > [data-variant]")];
  const suiting = variantsToShow(release, machine, answer);
  const canFilter = suiting.size < cards.length;
  const filter = article.querySelector(".filter");
  filter.hidden = !canFilter;
  const count = `${suiting.size} of ${cards.length} variants`;
  filter.querySelector("span").textContent = `These are the ${count} closest to your choices.`;
  const showsAll = !canFilter || filter.querySelector("input").checked;
  article.classList.toggle("filtered", !showsAll);

  for (const element of article.querySelectorAll("[data-variant]")) {
    element.hidden = !showsAll && !suiting.has(element.dataset.variant);
    element.classList.toggle("chosen", element.dataset.variant === answer.offer?.variant);
  }

  const archs = machine.gpus.map((gpu) => processorOf(gpu.arch));
  for (const row of article.querySelectorAll("tr[data-arch]")) {
    const isChosen = archs.includes(row.dataset.arch);
    row.classList.toggle("chosen", isChosen);
    row.hidden = !isChosen && !row.querySelector("td:not([hidden], .none)");
  }
  const columns = article.querySelectorAll("thead [data-variant]:not([hidden])");
  article.querySelector(".grid")?.classList.toggle("as-list", columns.length > data.mostColumns);
}
