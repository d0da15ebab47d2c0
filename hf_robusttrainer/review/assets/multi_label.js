// Any number of classes for each row. An answer lists their names, in the order of `classNames`.
{
  const buttons = new Map();
  const subtract = (names, excluded) => names.filter((name) => !excluded.includes(name));
  let renderedRowIndex;

  function describeDifference(answer, row) {
    const additions = subtract(answer, row.label).map((name) => `add ${name}`);
    const removals = subtract(row.label, answer).map((name) => `remove ${name}`);
    return [...additions, ...removals].join(", ");
  }

  function toggleClass(answer, toggledId) {
    return classNames.filter((name, classId) =>
      classId === toggledId ? !answer.includes(name) : answer.includes(name),
    );
  }

  function renderEditor(row, answer) {
    const original = row.label ?? [];
    const suggested = row.alternative ?? original;
    if (renderedRowIndex !== row.row) {
      getElement("editor").replaceChildren();
      buttons.clear();
      renderedRowIndex = row.row;
    }
    classNames.forEach((name, classId) => {
      const [isOriginal, isSuggested, isSelected] = [original, suggested, answer].map((names) => names.includes(name));
      const needsButton = classNames.length <= MAX_CHOICE_BUTTONS || isOriginal || isSuggested || isSelected;
      // A button is never removed from its row, so that a click does not move the others.
      if (needsButton && !buttons.has(classId)) buttons.set(classId, appendChoiceButton(classId));
      const button = buttons.get(classId);
      if (!button) return;
      const isDisputed = Boolean(row.flagged) && isOriginal !== isSuggested;
      const hint = isOriginal ? "false?" : "missing?";
      button.setAttribute("aria-pressed", isSelected);
      button.classList.toggle("disputed", isDisputed);
      button.querySelector("small").textContent = isDisputed ? hint : "";
    });
  }

  Object.assign(task, {
    emptyAnswer: [],
    describeAnswer: (answer) => answer.join(", ") || "no class",
    describeDifference,
    describeDispute: (suggestedLabel) => (suggestedLabel ? "It is missing" : "It is false"),
    applyChoice: (classId) => review.editRow((answer) => toggleClass(answer, classId)),
    isSelected: (classId, row) => drafts.getAnswer(row).includes(classNames[classId]),
    renderEditor,
    shortcutHelp: [
      ["e", "Add or remove a class: type its name."],
      ["1–9", "With up to nine classes, toggle one."],
    ],
  });
  Object.assign(task.strings, {
    question: "Are these classes right, with none missing?",
    editButton: "Add or remove",
    pickerTitle: "Add or remove which class?",
    classesCaption: "Disputes and wrong labels include rows that lack the class.",
    disputesCaption: "Which classes are missing, and which are given wrongly.",
    disputeNoun: "types of dispute",
    historyTitle: "Labels kept in training",
  });
}
