// Writes install commands.

/** Quotes a word for the platform's shell. Windows' cmd.exe knows only double quotes. */
function shellWord(word, platform) {
  if (/^[\w@%+:,./-]+$/.test(word)) return word;
  if (platform.startsWith("win_")) return `"${word}"`;
  return `'${word.replaceAll("'", "'\\''")}'`;
}

/** Returns a link's full address, without any login with which the page was opened. */
function absoluteUrl(href) {
  const url = new URL(href, location.href);
  url.username = "";
  url.password = "";
  return url.href;
}

/** Returns the installer's arguments for each step that comes before the wheel's own. */
function stepsBefore(offer, machine, installer = "pip") {
  const byTorch = data.firstSteps[offer.installFirst][installer];
  if (machine.needsNewTorch) return byTorch.unsuitable;
  return machine.torch ? byTorch.suitable : byTorch.none;
}

/** Returns the command that installs one wheel, after what it needs from other indexes. */
function installCommand(offer, installer, machine) {
  const quote = (word) => shellWord(word, machine.platform);
  const usesUv = installer === "uv";
  const install = usesUv ? "uv pip install" : "pip install";

  const before = stepsBefore(offer, machine, usesUv ? "uv" : "pip");
  const steps = before.map((words) => `${install} ${words.map(quote).join(" ")}`);
  if (offer.pin) {
    const indexOption = usesUv ? "--index" : "--extra-index-url";
    steps.push(`${install} ${quote(offer.pin)} ${indexOption} ${quote(absoluteUrl(offer.index))}`);
  } else if (offer.renameTo) {
    // Installers take a wheel variant as it is only under its plain name.
    const file = offer.renameTo;
    steps.push(`curl -fLo ${quote(file)} ${quote(absoluteUrl(offer.href))}`);
    steps.push(`echo ${quote(`${offer.sha256}  ${file}`)} | sha256sum -c`);
    steps.push(`${install} ${quote(`./${file}`)}`);
  } else {
    const requirement = `${offer.name} @ ${absoluteUrl(offer.href)}#sha256=${offer.sha256}`;
    steps.push(`${install} ${quote(requirement)}`);
  }
  // Each step runs only if the last one worked. In cmd.exe a line break would end the chain.
  return steps.join(machine.platform.startsWith("win_") ? " && " : " &&\n");
}

/** Puts the index's address into the commands that the template wrote. */
function fillInAddresses() {
  for (const placeholder of document.querySelectorAll("code a.address")) {
    placeholder.replaceWith(shellWord(absoluteUrl(placeholder.getAttribute("href")), ""));
  }
}

async function copyCommand(button) {
  const code = button.parentElement.querySelector("code");
  getSelection().selectAllChildren(code);
  let copied = true;
  try {
    await navigator.clipboard.writeText(code.textContent);
  } catch {
    // Over plain HTTP there is no clipboard interface.
    copied = document.execCommand("copy");
  }
  button.textContent = copied ? "Copied" : "Press Ctrl+C";
}
