// The dialogs for the reviewer's name and for finishing, and the banner about other rounds.
const reviewerDialog = (() => {
  const [dialog, nameInput, shardCountInput, shardNumberInput] = [
    "reviewer",
    "reviewer-name",
    "shard-count",
    "shard-number",
  ].map(getElement);
  const getOtherNames = () => backend.getTeam().reviewers.filter((name) => name !== reviewer.name);

  // "ann" and "Ann" are one reviewer.
  function normalizeName(typed) {
    const name = typed.normalize("NFC").trim().replace(/\s+/g, " ");
    return backend.getTeam().reviewers.find((known) => known.toLowerCase() === name.toLowerCase()) ?? name;
  }

  function renderNote() {
    const name = normalizeName(nameInput.value);
    const isSwitch = reviewer.isNamed && name && name !== reviewer.name;
    const notes = [];
    if (getOtherNames().includes(name))
      notes.push(`${name} has already reviewed here. Use this name only if that is you.`);
    if (isSwitch) notes.push(`The decisions of ${reviewer.name} stay under that name.`);
    setText("reviewer-note", notes.join(" "));
  }

  async function saveName(event) {
    event.preventDefault();
    const shard = { index: shardNumberInput.valueAsNumber - 1, count: shardCountInput.valueAsNumber };
    try {
      await reviewer.setName(normalizeName(nameInput.value), shard);
    } catch (error) {
      return setText("reviewer-note", error.message);
    }
    dialog.close();
    review.start();
  }

  function open() {
    nameInput.value = reviewer.isNamed ? reviewer.name : "";
    shardCountInput.value = shardNumberInput.max = reviewer.shard.count;
    shardNumberInput.value = reviewer.shard.index + 1;
    renderNote();
    dialog.showModal();
  }

  setVisible("shard-fields", backend.isOffline);
  setVisible("server-team-note", !backend.isOffline);
  nameInput.addEventListener("input", renderNote);
  shardCountInput.addEventListener("input", () => (shardNumberInput.max = shardCountInput.value));
  getElement("reviewer-form").addEventListener("submit", saveName);

  return {
    open,

    // An unnamed reviewer who joins others on a server is asked once.
    openIfJoiningTeam() {
      const storageKey = buildStorageKey(reviewer.name, "was-asked-for-name");
      if (reviewer.isNamed || !backend.getTeam().isShared || browserStorage.get(storageKey)) return;
      browserStorage.set(storageKey, true);
      open();
    },
  };
})();

const finishDialog = (() => {
  const dialog = getElement("finish");
  // It needs no quoting in a shell, and differs between reviewers, so that their files can share a directory.
  function getDownloadName() {
    const suffix = reviewer.name.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-");
    return backend.isOffline && reviewer.isNamed ? `decisions-${suffix}.json` : "decisions.json";
  }

  function describeLocation(hasDecisions) {
    if (!hasDecisions) return "No row has been decided yet, so there is no decisions file. Decide a row first.";
    if (backend.isOffline)
      return "Your decisions are only in this browser. Download them, and send the file back to whoever gave you this page.";
    return decisions.local.size
      ? "Some of your decisions are not saved yet."
      : `Every decision is saved in ${pageData.decisionsPath}.`;
  }

  function getSteps() {
    const { disagreementCount } = backend.getTeam();
    const warnings = [];
    if (drafts.records.size)
      warnings.push(`${formatQuantity(drafts.records.size, "edit")} not confirmed, and so not among the decisions.`);
    if (disagreementCount)
      warnings.push(
        `${formatQuantity(disagreementCount, "disagreement")} not settled. Such a row does not count as verified.`,
      );
    const steps = pageData.nextSteps.map(({ purpose, command }) => [
      purpose,
      backend.isOffline ? command.replaceAll(pageData.downloadPlaceholder, getDownloadName()) : command,
    ]);
    return { warnings, steps };
  }

  function render() {
    if (!dialog.open) return;
    const hasDecisions = backend.isOffline
      ? decisions.local.size > 0
      : backend.getTeam().hasFile || decisions.local.size > 0;
    const { warnings, steps } = getSteps();
    setText("finish-location", describeLocation(hasDecisions));
    setText("finish-warnings", warnings.join(" "));
    setText("download", `Download ${getDownloadName()}`);
    setVisible("finish-steps", hasDecisions);
    const container = getElement("commands");
    // Rendering unchanged commands again would clear the text selection.
    if (container.renderKey === JSON.stringify(steps)) return;
    container.renderKey = JSON.stringify(steps);
    container.replaceChildren();
    for (const [purpose, command] of steps) {
      appendElement(container, "p", purpose);
      if (command) appendElement(container, "pre", command);
    }
  }

  return {
    render,

    open() {
      dialog.showModal();
      render();
    },

    async downloadDecisions() {
      const file = new Blob([await backend.exportDecisions()], { type: "application/json" });
      Object.assign(document.createElement("a"), {
        href: URL.createObjectURL(file),
        download: getDownloadName(),
      }).click();
      view.render();
    },
  };
})();

// Another round's decisions are never deleted. They are offered here, since this file may have replaced that round's.
const otherRoundsBanner = {
  render() {
    const count = backend.findOtherRoundDecisions().length;
    setVisible("other-rounds", count > 0);
    setText(
      "other-rounds-text",
      `This browser has ${formatQuantity(count, "decision")} from another round that you never downloaded.`,
    );
  },

  copyDecisions() {
    for (const { over, ...decision } of backend.findOtherRoundDecisions()) backend.saveDecision(decision.row, decision);
    review.start();
  },
};
