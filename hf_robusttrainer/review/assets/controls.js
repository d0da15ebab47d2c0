// Event listeners for buttons, keys and filters, and the page's initialization.
{
  const SEARCH_DEBOUNCE_MS = 150;
  const SHORTCUTS_STORAGE_KEY = "robusttrainer:keys";
  const EDITOR_HELP = [
    ["c Enter", "Confirm your edits. Until then, they are not a decision."],
    ["Esc", "Go back to the label that the row came with."],
  ];
  let searchTimer;

  function applyFilters() {
    clearTimeout(searchTimer);
    searchTimer = undefined;
    const filters = Object.entries(FILTER_IDS).map(([name, id]) => [name, getElement(id).value.trim()]);
    view.loadRows({ ...NO_FILTERS, ...Object.fromEntries(filters) });
  }

  // By the id of their button.
  const singleClickActions = {
    keep: review.confirmRow,
    accept: () => review.decideRow(task.getSuggestedAnswer),
    discard: () => review.decideRow(() => null),
    undo: review.undo,
    download: finishDialog.downloadDecisions,
  };
  const actions = {
    ...singleClickActions,
    other: task.startEditing,
    reset: review.resetRow,
    next: () => view.loadNextBatch(),
    previous: () => view.loadPreviousBatch(),
    clear: () => view.loadRows(NO_FILTERS),
    "copy-other-rounds": otherRoundsBanner.copyDecisions,
    "show-draft": () => view.showRow(drafts.records.getAll()[0].row),
    "show-duplicates": () =>
      view.loadRows({ ...NO_FILTERS, view: "suspects", duplicate_of: view.getCurrentRow().duplicate_of }),
    "show-reviewer": reviewerDialog.open,
    "show-help": () => getElement("help").showModal(),
    "show-finish": finishDialog.open,
  };
  const repeatableShortcuts = {
    j: () => view.stepCursor(1),
    k: () => view.stepCursor(-1),
    ...task.repeatableShortcuts,
  };
  const digitShortcuts = [...task.choices.keys()]
    .filter(hasDigitKey)
    .map((index) => [index + 1, () => task.applyChoice(index)]);
  const shortcuts = {
    ...repeatableShortcuts,
    ...Object.fromEntries(digitShortcuts),
    c: actions.keep,
    a: actions.accept,
    x: actions.discard,
    e: actions.other,
    u: actions.undo,
    d: actions.download,
    "?": actions["show-help"],
    "/": () => getElement("search").focus(),
    ...(task.renderEditor && { escape: actions.reset }),
    ...task.shortcuts,
  };

  function onKeyDown(event) {
    if (event.repeat && event.key === "Enter") return event.preventDefault();
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || event.target.closest("dialog")) return;
    const key = event.key.toLowerCase();
    // Only character keys can be turned off: without the arrow keys, no key would select a word.
    const isEnabled = getElement("use-shortcuts").checked || key.length > 1;
    if (event.target.matches("input, select")) {
      if (key !== "enter" && key !== "escape") return;
      if (searchTimer) applyFilters();
      event.target.blur();
      card.focusContent();
    } else if (key === "enter") {
      if (!event.target.matches("button") && review.hasCurrentDraft()) review.confirmRow();
    } else if (isEnabled && Object.hasOwn(shortcuts, key)) {
      event.preventDefault();
      if (!event.repeat || key in repeatableShortcuts) shortcuts[key](event);
    }
  }

  // A button that kept the focus after a pointer click would be activated again by Space or Enter.
  function onMouseDown(event) {
    if (!event.target.closest("button") || event.target.closest("dialog")) return;
    event.preventDefault();
    document.activeElement.blur();
    card.focusContent();
  }

  function addFilterListeners() {
    getElement("search").addEventListener("input", () => {
      clearTimeout(searchTimer);
      searchTimer = setTimeout(applyFilters, SEARCH_DEBOUNCE_MS);
    });
    for (const select of [getElement("class-filter"), getElement("issue-filter")]) {
      let isKeyboardInput = false;
      select.addEventListener("pointerdown", () => (isKeyboardInput = false));
      select.addEventListener("keydown", () => (isKeyboardInput = true));
      select.addEventListener("change", () => {
        applyFilters();
        // After a selection with the pointer, the next key is meant for the row.
        if (!isKeyboardInput) select.blur();
      });
    }
  }

  // Another tab has changed the browser's storage.
  function onStorage() {
    const previousName = reviewer.name;
    reviewer.load();
    if (reviewer.name === previousName) view.render();
    else review.start();
  }

  function addListeners() {
    for (const [id, action] of Object.entries(actions)) {
      if (id in singleClickActions) onSingleClick(getElement(id), action);
      else getElement(id).addEventListener("click", () => action());
    }
    for (const tab of getElement("views").children) tab.addEventListener("click", () => view.open(tab.dataset.view));
    getElement("list").addEventListener("click", ({ target }) => {
      if (target.closest("button")) view.selectRow(Number(target.closest("button").dataset.row));
    });
    addFilterListeners();
    for (const dialog of document.querySelectorAll("dialog")) dialog.addEventListener("close", card.focusContent);
    getElement("use-shortcuts").addEventListener("change", ({ target }) =>
      browserStorage.set(SHORTCUTS_STORAGE_KEY, target.checked),
    );
    document.addEventListener("keydown", onKeyDown);
    document.addEventListener("mousedown", onMouseDown);
    addEventListener("storage", onStorage);
    addEventListener("beforeunload", (event) => {
      if (backend.hasUnsavedWork()) event.preventDefault();
    });
  }

  function renderStaticContent() {
    if (pageData.datasetName) document.title = `${pageData.datasetName} · ${document.title}`;
    setText("dataset-name", pageData.datasetName);
    setText("other-name", task.strings.editButton);
    setText("picker-title", task.strings.pickerTitle);
    setText("limit-note", backend.limitNote);
    setVisible("editor", Boolean(task.renderEditor));
    getElement("use-shortcuts").checked = browserStorage.get(SHORTCUTS_STORAGE_KEY) !== false;
    for (const [keys, description] of [...task.shortcutHelp, ...(task.renderEditor ? EDITOR_HELP : [])]) {
      const term = appendElement(getElement("shortcuts"), "dt");
      for (const key of keys.split(" ")) appendElement(term, "kbd", key);
      getElement("undo-help").before(term, appendElement(getElement("shortcuts"), "dd", description));
    }
    setVisible("class-filter", task.hasClasses);
    appendElement(getElement("class-filter"), "option", task.strings.allClasses, { value: "" });
    classNames.forEach((name, classId) =>
      appendElement(getElement("class-filter"), "option", name, { value: classId }),
    );
    for (const name of ["flagged", ...pageData.dataIssues]) {
      appendElement(getElement("issue-filter"), "option", DATA_ISSUES[name].filterName, { value: name });
    }
  }

  reviewer.load();
  renderStaticContent();
  addListeners();
  review.start().then(reviewerDialog.openIfJoiningTeam);
}
