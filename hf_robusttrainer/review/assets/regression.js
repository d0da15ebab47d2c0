// A number for each output. An answer is that number, or a list of them for several outputs. An invalid one is null.
{
  const isSingleOutput = classNames.length === 1;
  const toValues = (answer) => [answer].flat();
  const toAnswer = (values) => (isSingleOutput ? values[0] : values);
  const isValid = (answer) => toValues(answer).every(Number.isFinite);
  // For each output, the result of parsing what was typed for the current row.
  let typedResults = [];
  let renderedRowIndex;

  function describeAnswer(answer) {
    const texts = toValues(answer).map((value) => (value === null ? "no number" : numbers.format(value)));
    return isSingleOutput
      ? texts[0]
      : texts.map((text, outputIndex) => `${classNames[outputIndex]} ${text}`).join("; ");
  }

  const inputs = classNames.map((name, outputIndex) => {
    const field = appendElement(getElement("editor"), "label");
    appendElement(field, "span", isSingleOutput ? "Value" : name);
    const input = appendElement(field, "input", "", { autocomplete: "off", spellcheck: false, enterkeyhint: "done" });
    appendElement(field, "small");
    input.addEventListener("input", () => readInput(outputIndex));
    return input;
  });

  function readInput(outputIndex) {
    typedResults[outputIndex] = numbers.parse(inputs[outputIndex].value, outputIndex);
    review.editRow((answer) => toAnswer(toValues(answer).with(outputIndex, typedResults[outputIndex].value)));
  }

  function focusInput() {
    const input = inputs.find(({ parentNode }) => parentNode.matches(".disputed")) ?? inputs[0];
    input.focus();
    input.select();
    return input;
  }

  function startTyping({ key }) {
    const input = focusInput();
    input.value = key;
    readInput(inputs.indexOf(input));
  }

  function renderEditor(row, answer) {
    if (renderedRowIndex !== row.row) typedResults = [];
    renderedRowIndex = row.row;
    const [original, suggested, values] = [row.label, row.alternative ?? row.label, answer].map(toValues);
    inputs.forEach((input, outputIndex) => {
      const value = values[outputIndex];
      const isDisputed = Boolean(row.flagged) && suggested[outputIndex] !== original[outputIndex];
      // Text that is being typed, such as "1.", is not reformatted.
      if (typedResults[outputIndex]?.value !== value) {
        typedResults[outputIndex] = undefined;
        input.value = value === null ? "" : numbers.format(value);
      }
      const hint = isDisputed ? `→ ${numbers.format(suggested[outputIndex])}?` : "";
      input.setAttribute("aria-invalid", value === null);
      input.parentNode.classList.toggle("disputed", isDisputed);
      input.nextSibling.textContent = typedResults[outputIndex]?.error ?? hint;
    });
  }

  getElement("editor").addEventListener("keydown", (event) => {
    if (event.key === "Escape") review.resetRow();
    if (event.key !== "Enter" || event.repeat || event.isComposing) return;
    // The document's listener would move the focus out of an invalid field.
    event.stopPropagation();
    review.confirmRow();
  });

  Object.assign(task, {
    emptyAnswer: toAnswer(classNames.map(() => null)),
    describeAnswer,
    isValid,
    startEditing: focusInput,
    renderEditor,
    primaryChoiceCount: 0,
    hasClasses: !isSingleOutput,
    shortcuts: Object.fromEntries([..."0123456789-.,"].map((key) => [key, startTyping])),
    shortcutHelp: [["e", "Type a number, or start with its first digit."]],
  });
  Object.assign(task.strings, {
    question: isSingleOutput ? "Is this value right?" : "Are these values right?",
    undisputed: "Not disputed. The model expects",
    editButton: "Other value",
    allClasses: "All outputs",
    classesTitle: "Outputs",
    classColumn: "Output",
    historyTitle: "Values kept in training",
    classNoun: "output",
  });
}
