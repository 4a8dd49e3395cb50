// Starts the page, and keeps it in step with the form.

let addressTimer;

function showAnswer(answer, machine) {
  const parts = answer.parts.flatMap((part) => [part, " "]);
  if (answer.kind) {
    parts.unshift(createElement("span", { className: `mark ${answer.kind}`, textContent: answer.headline }), " ");
  }
  byId("answer").replaceChildren(...parts);

  const installer = byId("installer").value;
  byId("command").textContent = answer.offer ? installCommand(answer.offer, installer, machine) : "";
  byId("terminal").hidden = !answer.offer;
  byId("copy").textContent = "Copy";
}

/** Says which build "from PyPI" means, as it differs between torch's versions. */
function nameTorchOnPypi(machine) {
  const builds = byId("torch-build");
  builds.disabled = !machine.torch;
  const isKnown = builds.value === "" && machine.torchBuild;
  builds.options[0].text = isKnown ? `${torchBuildTitle(machine.torchBuild)} (PyPI)` : "from PyPI";
}

/** Debian has no `python`, and a virtual environment on Windows has no `python3`. */
function namePythonInProbe() {
  const probe = byId("probe");
  probe.textContent = probe.textContent.replace(/^\w+/, byId("for-windows").checked ? "python" : "python3");
}

function update() {
  const release = currentRelease();
  const { machine, question } = readForm();
  const answer = question ? { parts: [question] } : answerFor(release, machine);
  showAnswer(answer, machine);
  nameTorchOnPypi(machine);

  const article = byId(`release-${data.releases.indexOf(release)}`);
  if (release.offers.length) filterRelease(article, release, machine, answer);

  // A browser limits how often the address may change, so a burst of changes is written once.
  clearTimeout(addressTimer);
  addressTimer = setTimeout(keepChoices);
}

/** The choices go into the address, where a visitor can share them, and along to the other releases. */
function keepChoices() {
  if (!chosenFields.size) return;
  const fragment = choicesAsFragment();
  history.replaceState(null, "", fragment);
  for (const link of document.querySelectorAll("nav a")) link.hash = fragment;
}

/** Fills the form from a tool's output. Returns whether that gave anything. */
function takeReport(text) {
  const values = readReport(text);
  if (!Object.keys(values).length) return false;

  // A report on GPUs may be from another machine than the last one, unless the page has just asked for it.
  const wasAskedFor = /\(UUID/.test(text) && splitGpuNames(fieldValue("gpu")).some(isCutShort);
  if ("gpu" in values && chosenFields.has("gpu") && !wasAskedFor) forgetMachine();
  for (const [id, value] of Object.entries(values)) chooseField(id, value);
  if ("gpu" in values) showDriverFault(driverFaultInReport(text));
  if (!values.platform) followGpuWithPlatform();
  return true;
}

function onInput(event) {
  const { id, value } = event.target;
  const tookReport = id === "gpu" && isReport(value) && takeReport(value);
  if (!tookReport) {
    chosenFields.add(id);
    if (id === "project") offerChoices();
    if (id === "gpu" || id === "project") followGpuWithPlatform();
    if (TORCH_FIELDS.includes(id)) setField("new-torch", "");
    if (id === "driver") showDriverFault("");
  }
  update();
}

/** A field of one line would run the pasted lines together, so they are read before it gets them. */
function onPaste(event) {
  const text = event.clipboardData.getData("text");
  if (isReport(text) && takeReport(text)) {
    event.preventDefault();
    update();
  }
}

function startPicker() {
  fillList("project", asPairs(unique(data.releases.map((release) => release.project))));
  showField("project", data.releases.length > 1);
  const gpuNames = unique(NAMES.shortForms.map(([, name]) => name)).sort();
  byId("gpus").replaceChildren(...[NO_GPU, ...gpuNames].map((name) => new Option(name)));

  byId("machine").addEventListener("input", onInput);
  byId("machine").addEventListener("submit", (event) => event.preventDefault());
  byId("picker").addEventListener("paste", onPaste);
  byId("for-windows").addEventListener("input", namePythonInProbe);
  for (const checkbox of document.querySelectorAll(".filter input")) {
    checkbox.addEventListener("input", update);
  }
  window.addEventListener("hashchange", () => {
    takeChoicesFromAddress();
    update();
  });

  offerChoices();
  takeChoicesFromAddress();
  update();
  byId("picker").hidden = false;
}

fillInAddresses();
for (const button of document.querySelectorAll(".terminal button")) {
  button.addEventListener("click", () => copyCommand(button));
  button.hidden = false;
}
if (data.releases.some((release) => release.offers.length || release.older.length)) startPicker();
