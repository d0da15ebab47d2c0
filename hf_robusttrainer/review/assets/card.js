// The card with the current row: its content, its labels and the buttons that decide it.
const card = (() => {
  const MAX_SHORT_TEXT_LENGTH = 160;
  const MAX_PIXELATED_WIDTH = 64;
  const MIN_VISIBLE_HEIGHT = 40;
  // A longer list of labels is not repeated on a button. The card shows it in full.
  const MAX_BUTTON_TEXT_LENGTH = 120;
  const content = getElement("content");
  let contentKey, answersKey;

  const appendNote = (text) => appendElement(content, "p", text, { class: "note" });

  function renderThumbnail(row) {
    const url = backend.getThumbnailUrl(row);
    if (url === undefined)
      return appendNote("This image exceeds the offline file's size limit. robusttrainer review shows it.");
    const image = appendElement(content, "img", "", { alt: `The image of ${getExcerpt(row)}`, src: url ?? "data:," });
    image.addEventListener("load", () =>
      image.classList.toggle("pixelated", image.naturalWidth <= MAX_PIXELATED_WIDTH),
    );
    image.addEventListener("error", () => {
      if (image.isConnected) image.replaceWith(appendNote("This image cannot be read."));
    });
  }

  function renderText(row, searchTerms) {
    const text = row.text ?? "";
    const titleEnd = pageData.hasTitles ? `${text}\n`.indexOf("\n") : -1;
    if (pageData.hasThumbnails) renderThumbnail(row);
    else if (!text)
      appendNote(`The report has no text for this row. It is row ${row.row} of the dataset, counting from 0.`);
    if (titleEnd > 0) appendHighlighted(content, "h3", text.slice(0, titleEnd), searchTerms);
    if (text.length > titleEnd + 1)
      appendHighlighted(content, "div", text.slice(titleEnd + 1), searchTerms, { class: "text" });
    if (row.is_excerpt)
      appendNote("The offline file has only the start of this text. robusttrainer review shows all of it.");
  }

  function renderContent(row, searchTerms) {
    content.replaceChildren();
    if (!row.words) renderText(row, searchTerms);
    content.scrollTop = 0;
    task.renderWords?.(content, row, searchTerms);
    const match = content.querySelector("mark")?.getBoundingClientRect();
    const frame = content.getBoundingClientRect();
    if (match?.bottom > frame.bottom) content.scrollTop += match.top - frame.top - frame.height / 3;
  }

  function renderHeading(row) {
    const isUnlabelled = task.getOriginalAnswer(row) === null;
    setText("question", isUnlabelled ? "Which label is right?" : task.strings.question);
    setText("row-name", getRowName(row));
    const badges = pageData.dataIssues.filter((name) => row[name]).map((name) => DATA_ISSUES[name].describe(row));
    getElement("badges").replaceChildren();
    for (const text of badges) appendElement(getElement("badges"), "span", text);
    setVisible("show-duplicates", Boolean(row.duplicate));
  }

  // A rounded score must not claim certainty.
  function formatScore(score) {
    if (score < 0.01) return "under 1%";
    return score > 0.99 ? "over 99%" : formatPercent(score);
  }

  function renderLabels(row) {
    const suggestion = describeSuggestion(row);
    const suggestionTitle = row.flagged ? "Disputed. The model suggests" : task.strings.undisputed;
    const label = decisions.getLabel(row.row);
    setWrappableText("label", describeLabel(row));
    setText("score", row.score === null ? "" : `${formatScore(row.score)} likely wrong`);
    setVisible("suggestion-field", suggestion !== "");
    getElement("suggestion-field").classList.toggle("flagged", Boolean(row.flagged));
    setText("suggestion-title", row.unlabelled ? "The model suggests" : suggestionTitle);
    setWrappableText("suggestion", suggestion);
    setVisible("decision-field", label !== undefined);
    setText("decision", label === undefined ? "" : describeDecision(row, label));
    setVisible("draft-field", drafts.has(row));
    setText("draft", drafts.has(row) ? describeChange(drafts.getAnswer(row), row) : "");
  }

  // Other reviewers' answers are buttons that adopt them. Label sources' answers are only evidence.
  function renderAnswers(row) {
    const key = JSON.stringify([row.row, row.answers, row.source_answers]);
    if (key === answersKey) return;
    answersKey = key;
    const [reviewerList, sourceList] = [getElement("reviewer-answers"), getElement("source-answers")];
    reviewerList.replaceChildren();
    sourceList.replaceChildren();
    for (const { source, label, is_settlement: isSettlement } of row.answers ?? []) {
      const author = `${source || "Unnamed reviewer"}${isSettlement ? " (settled it)" : ""}`;
      const button = appendElement(reviewerList, "button", `${author}: ${describeDecision(row, label)}`, {
        title: "Use this answer",
      });
      onSingleClick(button, () => review.decideRow(() => label));
    }
    for (const { source, label, is_model: isModel } of row.source_answers ?? []) {
      const item = appendElement(sourceList, "span", `${source}${isModel ? " (model)" : ""}: `);
      appendElement(item, "b", task.describeAnswer(label, row));
    }
    setVisible("reviewers-field", reviewerList.hasChildNodes());
    setVisible("sources-field", sourceList.hasChildNodes());
  }

  const fitButtonText = (text) =>
    task.renderEditor && text.length > MAX_BUTTON_TEXT_LENGTH ? "as listed above" : text;

  // After an edit Keep becomes Confirm, so that its key never discards the edit.
  function renderActions(row) {
    const answer = row && drafts.getAnswer(row);
    const isChanged = Boolean(row) && !isEqual(answer, task.getOriginalAnswer(row));
    setText("keep-verb", isChanged ? "Confirm" : "Keep");
    setWrappableText("keep-name", row && task.isValid(answer) ? fitButtonText(describeChange(answer, row)) : "");
    setWrappableText("accept-name", row ? fitButtonText(describeSuggestion(row)) : "");
    getElement("keep").classList.toggle("edited", isChanged);
    setVisible("reset", isChanged && task.getOriginalAnswer(row) !== null);
  }

  // A row starts at the top of `content`, so that edge must be in the viewport.
  function isInViewport() {
    const { top, height } = content.getBoundingClientRect();
    return height > 0 && top >= -1 && top + MIN_VISIBLE_HEIGHT <= innerHeight;
  }

  return {
    isInViewport,

    // The card has one height for a whole batch, so that the buttons stay under the pointer.
    fitHeight(rows) {
      const isShort = ({ text = "" }) => text.length <= MAX_SHORT_TEXT_LENGTH && text.split("\n").length <= 3;
      getElement("card").classList.toggle("short", !pageData.hasThumbnails && rows.every(isShort));
    },

    render(row, search) {
      setVisible("row", Boolean(row));
      setVisible("empty", !row);
      getElement("card").dataset.row = row?.row ?? "";
      renderActions(row);
      const previousKey = contentKey;
      contentKey = row && `${row.row} ${search}`;
      if (!row) return;
      renderHeading(row);
      renderLabels(row);
      renderAnswers(row);
      // Rendering the same content again would reset its scroll position.
      if (contentKey !== previousKey) renderContent(row, splitTerms(search));
      task.renderEditor?.(row, drafts.getAnswer(row));
    },

    scrollIntoView() {
      if (!isInViewport()) getElement("card").scrollIntoView();
    },

    // With the focus on the content, Space and the arrow keys scroll it, and cannot activate a button.
    focusContent() {
      if (!document.querySelector("dialog[open]")) content.focus({ preventScroll: true });
      if (document.activeElement.matches("button:not(dialog *)")) document.activeElement.blur();
    },
  };
})();
