// A tag for each label position. The selection runs from `anchor` to `head`, and a choice tags it.
{
  const OUTSIDE_TAG = "O";
  // One for each label position.
  let wordElements = [];
  let [anchor, head] = [0, 0];

  const getSelection = () => [Math.min(anchor, head), Math.max(anchor, head)];
  const getSelectedElements = () => wordElements.slice(getSelection()[0], getSelection()[1] + 1);
  const getSuggestedAnswer = (row) => {
    const repaired = row.alternative && tags.repairSuggestion(row.alternative, row.label);
    return repaired && !isEqual(repaired, row.label) ? repaired : undefined;
  };

  const getWord = (row, position) => row.words?.[position] || `word ${position + 1}`;
  const quoteSpan = (row, positions) => `“${positions.map((position) => getWord(row, position)).join(" ")}”`;

  // Runs of consecutive positions that satisfy `isIncluded`, split where `continuesSpan` is false.
  function findSpans(answer, isIncluded, continuesSpan = () => true) {
    const spans = [];
    for (const position of [...answer.keys()].filter(isIncluded)) {
      const isAdjacent = spans.at(-1)?.at(-1) === position - 1;
      if (isAdjacent && continuesSpan(answer[position - 1], answer[position])) spans.at(-1).push(position);
      else spans.push([position]);
    }
    return spans;
  }

  const findChangedSpans = (answer, row) => findSpans(answer, (position) => answer[position] !== row.label[position]);

  function describeAnswer(answer, row) {
    const spans = findSpans(answer, (position) => answer[position] !== OUTSIDE_TAG, tags.continuesSpan);
    return (
      spans.map((span) => `${quoteSpan(row, span)} ${tags.getDisplayName(answer[span[0]])}`).join(", ") ||
      `all ${OUTSIDE_TAG}`
    );
  }

  function describeDifference(answer, row) {
    const describeSpan = (span) => `${quoteSpan(row, span)} as ${span.map((position) => answer[position]).join(" ")}`;
    return findChangedSpans(answer, row).map(describeSpan).join(", ");
  }

  function renderSelection() {
    const [first, last] = getSelection();
    wordElements.forEach((element, position) =>
      element.setAttribute("aria-selected", position >= first && position <= last),
    );
  }

  // `scrollIntoView` would also scroll the document.
  function scrollToHead() {
    const word = wordElements[head].getBoundingClientRect();
    const frame = getElement("content").getBoundingClientRect();
    getElement("content").scrollTop += Math.min(word.top - frame.top, Math.max(0, word.bottom - frame.bottom));
  }

  function selectWord(position, extendsSelection) {
    if (!wordElements[position]) return;
    head = position;
    if (!extendsSelection) anchor = position;
    renderSelection();
    setText(
      "announcement",
      `Selected: ${getSelectedElements()
        .map((element) => element.innerText)
        .join(", ")}`,
    );
  }

  function moveSelection(step, { shiftKey }) {
    if (!wordElements.length) return;
    const [first, last] = getSelection();
    const edge = step > 0 ? last : first;
    selectWord(shiftKey ? head + step : Math.max(0, Math.min(edge + step, wordElements.length - 1)), shiftKey);
    scrollToHead();
  }

  function addPointerListeners(element, position) {
    element.addEventListener("pointerdown", (event) => {
      // A touch pointer is captured implicitly, and could not be dragged over other words.
      if (event.target.hasPointerCapture(event.pointerId)) event.target.releasePointerCapture(event.pointerId);
      selectWord(position, event.shiftKey);
    });
    element.addEventListener("pointerenter", (event) => {
      if (event.buttons === 1) selectWord(position, true);
    });
  }

  function renderWords(parent, row, searchTerms) {
    const attributes = {
      id: "words",
      dir: "auto",
      role: "listbox",
      "aria-label": "Words",
      "aria-multiselectable": true,
    };
    const sentence = appendElement(parent, "div", "", attributes);
    wordElements = row.label.map((_, position) => {
      const element = appendElement(sentence, "span", "", { role: "option" });
      appendHighlighted(element, "span", getWord(row, position), searchTerms);
      appendElement(element, "small");
      addPointerListeners(element, position);
      return element;
    });
    if (row.truncated)
      appendElement(parent, "p", "… The sentence goes on. Your decision leaves its other tags as they are.", {
        class: "note",
      });
    const [span = [0]] = findChangedSpans(getSuggestedAnswer(row) ?? row.label, row);
    [anchor, head] = [span[0], span.at(-1)];
    renderEditor(row, drafts.getAnswer(row));
    scrollToHead();
  }

  function renderEditor(row, answer) {
    if (!getElement("editor").children.length && tags.primaryChoiceCount <= MAX_CHOICE_BUTTONS) {
      for (let index = 0; index < tags.primaryChoiceCount; index++) appendChoiceButton(index);
    }
    const suggestedAnswer = (row.flagged && getSuggestedAnswer(row)) || row.label;
    wordElements.forEach((element, position) => {
      const [tag, original, suggested] = [answer[position], row.label[position], suggestedAnswer[position]];
      element.classList.toggle("tagged", tag !== OUTSIDE_TAG);
      element.classList.toggle("disputed", suggested !== original);
      element.classList.toggle("edited", tag !== original);
      element.lastChild.textContent = suggested !== original && tag === original ? `${tag} → ${suggested}?` : tag;
    });
    renderSelection();
  }

  Object.assign(task, {
    getSuggestedAnswer,
    describeAnswer,
    describeDifference,
    renderWords,
    renderEditor,
    choices: tags.choices.map(({ name }) => name),
    primaryChoiceCount: tags.primaryChoiceCount,
    applyChoice: (index) =>
      review.editRow((answer) => tags.applyChoice(answer, ...getSelection(), tags.choices[index])),
    getSelectedText: () =>
      getSelectedElements()
        .map((element) => element.firstChild.textContent)
        .join(" "),
    repeatableShortcuts: {
      arrowleft: (event) => moveSelection(-1, event),
      arrowright: (event) => moveSelection(1, event),
    },
    shortcutHelp: [
      ["← →", "Select a word, or click it. Hold Shift, or drag, to select several."],
      ["e", "Tag the selected words: type the tag. An entity type makes them one entity."],
      ["1–9", "With up to nine tags or types, assign one at once."],
    ],
  });
  Object.assign(task.strings, {
    question: "Is each word's tag right?",
    editButton: "Tag words",
    pickerTitle: "Which tag is right?",
    allClasses: "All tags",
    classesTitle: "Tags",
    classColumn: "Tag",
    countColumn: "Words",
    disputesCaption: "Which tags are confused with which.",
    disputeNoun: "pairs of tags",
    historyTitle: "Words kept in training",
    classNoun: "tag",
  });
}
