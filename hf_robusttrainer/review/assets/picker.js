// The dialog that selects a class by parts of its name.
const picker = (() => {
  const MAX_OPTIONS = 100;
  const [dialog, input, optionList] = ["picker", "picker-search", "options"].map(getElement);
  const { choices } = task;
  const normalizedChoices = choices.map(normalizeName);
  let matches, activeIndex, row;

  // Ignores accents, letter case and word separators.
  function normalizeName(text) {
    return text
      .normalize("NFD")
      .replace(/\p{M}/gu, "")
      .replace(/[\s_-]+/g, " ")
      .trim()
      .toLowerCase();
  }

  // The indices of the choices that contain every typed term, the closest match first.
  function findMatches(typed) {
    const query = normalizeName(typed);
    const terms = splitTerms(query);
    const getRank = (index) => {
      const name = normalizedChoices[index];
      return [
        choices[index] === typed,
        name === query,
        name.startsWith(query),
        name.includes(` ${query}`),
        true,
      ].indexOf(true);
    };
    const indices = [...choices.keys()].filter((index) =>
      terms.every((term) => normalizedChoices[index].includes(term)),
    );
    return indices.sort((first, second) => getRank(first) - getRank(second));
  }

  function activateOption(index) {
    activeIndex = index;
    [...optionList.children].forEach((option, optionIndex) =>
      option.setAttribute("aria-selected", optionIndex === index),
    );
    input.setAttribute("aria-activedescendant", optionList.children[index]?.id ?? "");
    optionList.children[index]?.scrollIntoView({ block: "nearest" });
  }

  function selectChoice(index) {
    dialog.close();
    if (row.row === view.getCurrentRow()?.row) task.applyChoice(index);
  }

  function describeMatches(matchCount) {
    if (!matchCount) return "No class has that name.";
    return matchCount > MAX_OPTIONS
      ? `The first ${MAX_OPTIONS} of ${formatCount(matchCount)} classes. Type to find others.`
      : "";
  }

  function renderOptions() {
    const allMatches = findMatches(input.value);
    matches = allMatches.slice(0, MAX_OPTIONS);
    optionList.replaceChildren();
    for (const index of matches) {
      const option = appendElement(optionList, "li", "", { role: "option", id: `option-${index}` });
      appendElement(option, "span", choices[index]);
      if (task.isSelected?.(index, row)) appendElement(option, "small", "✓ Select to remove");
      if (hasDigitKey(index))
        appendElement(option, "kbd", index + 1, { "aria-hidden": true, title: "Its key, outside this list" });
      onSingleClick(option, () => selectChoice(index));
    }
    setText("picker-note", describeMatches(allMatches.length));
    // Until something is typed, Enter must not select whichever class is first.
    activateOption(input.value.trim() ? 0 : -1);
  }

  if (task.primaryChoiceCount) getElement("other").setAttribute("aria-haspopup", "dialog");
  input.addEventListener("input", renderOptions);
  input.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || (!step && event.key !== "Enter")) return;
    event.preventDefault();
    if (step) activateOption(Math.max(0, Math.min(activeIndex + step, matches.length - 1)));
    else if (!event.repeat && matches[activeIndex] !== undefined) selectChoice(matches[activeIndex]);
  });

  return {
    open(currentRow) {
      row = currentRow;
      input.value = "";
      setText("picker-row", task.getSelectedText?.() ?? getExcerpt(row));
      dialog.showModal();
      renderOptions();
    },
  };
})();
