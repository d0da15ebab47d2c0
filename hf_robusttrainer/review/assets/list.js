// The list of the current batch of rows, beside the card.
const rowList = (() => {
  const element = getElement("list");

  // The parts of an item's second line, as [text, CSS class].
  function describeState(row) {
    const label = decisions.getLabel(row.row);
    if (drafts.has(row)) return [["✎ Edit not confirmed", "unconfirmed"]];
    if (row.has_disagreement && !decisions.get(row.row)?.settles) return [["Reviewers disagree", "unconfirmed"]];
    if (label !== undefined) return [[`✓ ${describeDecision(row, label)}`, "outcome"]];
    if (row.resolved_label !== undefined) return [[`✓ ${describeDecision(row, row.resolved_label)}`, "outcome"]];
    const suggestion = row.flagged || row.unlabelled ? describeSuggestion(row) : "";
    return suggestion
      ? [
          [describeLabel(row), ""],
          [`→ ${suggestion}?`, "suggestion"],
        ]
      : [[describeLabel(row), ""]];
  }

  function renderItem(button, row) {
    const parts = describeState(row);
    const renderKey = JSON.stringify([row.row, parts]);
    if (button.renderKey === renderKey) return;
    button.renderKey = renderKey;
    button.dataset.row = row.row;
    button.replaceChildren();
    const thumbnailUrl = pageData.hasThumbnails && backend.getThumbnailUrl(row);
    if (thumbnailUrl) appendElement(button, "img", "", { alt: "", src: thumbnailUrl });
    const lines = appendElement(button, "span", "", { class: "lines" });
    appendElement(lines, "span", getExcerpt(row), { dir: "auto" });
    const state = appendElement(lines, "small");
    for (const [text, className] of parts) appendElement(state, "span", text, { class: className });
  }

  return {
    // The buttons are reused, so that rendering interrupts neither the focus nor a click in progress.
    render(rows, cursor) {
      while (element.children.length > rows.length) element.lastChild.remove();
      while (element.children.length < rows.length) appendElement(appendElement(element, "li"), "button");
      element.querySelectorAll("button").forEach((button, index) => {
        renderItem(button, rows[index]);
        setCurrent(button, index === cursor);
      });
    },

    // `scrollIntoView` would also scroll the document.
    scrollToCursor(cursor) {
      const item = element.children[cursor];
      if (!item) return;
      const minScrollTop = item.offsetTop + 2 * item.offsetHeight - element.clientHeight;
      element.scrollTop = Math.min(item.offsetTop, Math.max(element.scrollTop, minScrollTop));
    },
  };
})();
