// Deciding, editing and undoing.
const review = (() => {
  const MAX_HISTORY_LENGTH = 1000;

  // For each decision: its `row`, the reviewer's `previous` decision on that row, and the `query` that listed it.
  // A tab keeps its own history through a reload.
  const getHistoryKey = () => buildStorageKey(reviewer.name, "history");
  let history = [];

  function setHistory(items) {
    history = items.slice(-MAX_HISTORY_LENGTH);
    tabStorage.set(getHistoryKey(), history);
  }

  const canAct = () => view.isReady() && !backend.isBlocked();
  const hasCurrentDraft = () => Boolean(view.getCurrentRow()) && drafts.has(view.getCurrentRow());

  // If the row is outside the viewport, this scrolls to it and returns false.
  function confirmRowIsVisible() {
    if (!canAct() || !view.getCurrentRow()) return false;
    const wasVisible = card.isInViewport();
    card.scrollIntoView();
    return wasVisible;
  }

  function saveDecision(row, decision, message) {
    drafts.records.remove(row.row);
    backend.saveDecision(row.row, decision);
    setText("last-action", message);
    card.focusContent();
    return message;
  }

  // `getLabel(row)` returns the current row's answer, null to discard the row, or undefined to do nothing.
  function decideRow(getLabel) {
    const row = view.getCurrentRow();
    const label = confirmRowIsVisible() ? getLabel(row) : undefined;
    if (label === undefined) return;
    setHistory([...history, { row: row.row, previous: decisions.get(row.row), query: view.getQuery() }]);
    view.advanceCursor(
      saveDecision(row, decisions.create(row, label), `${getRowName(row)}: ${describeDecision(row, label)}.`),
    );
  }

  // `update(answer, row)` returns the current row's next draft.
  function editRow(update) {
    const row = view.getCurrentRow();
    if (row && canAct()) drafts.setAnswer(row, update(drafts.getAnswer(row), row));
    view.render();
    if (row) setText("announcement", `${getElement("keep-verb").textContent} ${getElement("keep-name").textContent}?`);
  }

  function undo() {
    if (!canAct()) return;
    if (hasCurrentDraft()) return editRow((answer, row) => drafts.getUneditedAnswer(row));
    if (!history.length) return;
    const { row: rowIndex, previous, query } = history.at(-1);
    view.showRow(rowIndex, query, (row) => {
      setHistory(history.slice(0, -1));
      return saveDecision(row, previous, `${getRowName(row)}: Undone.`);
    });
  }

  return {
    decideRow,
    editRow,
    undo,
    hasCurrentDraft,
    canUndo: () => history.length > 0 || hasCurrentDraft(),
    confirmRow: () => decideRow((row) => (task.isValid(drafts.getAnswer(row)) ? drafts.getAnswer(row) : undefined)),
    resetRow: () => editRow((answer, row) => task.getOriginalAnswer(row) ?? task.emptyAnswer),

    openPicker() {
      if (confirmRowIsVisible()) picker.open(view.getCurrentRow());
    },

    // Also called after the reviewer has changed.
    async start() {
      history = tabStorage.get(getHistoryKey()) ?? [];
      await view.start();
      otherRoundsBanner.render();
    },
  };
})();
