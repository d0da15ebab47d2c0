// Defaults for all task types, which the script with the task's name overrides.
// An answer is a row's labels in the form of a decisions file. A task defines `describeAnswer(answer, row)`, and may define:
// - `describeDifference(answer, row)`: how `answer` differs from the row's original label
// - `renderEditor(row, answer)` and `renderWords(parent, row, searchTerms)`: its parts of the card
// - `choices` and `applyChoice(index)`: what the picker and the digit keys offer, and what selecting one does
const MAX_DIGIT_KEYS = 9;
const MAX_CHOICE_BUTTONS = 30;

const task = {
  // It is null for an unlabelled row.
  getOriginalAnswer: (row) => row.label,
  // It is undefined if the model suggests no change.
  getSuggestedAnswer: (row) => row.alternative ?? undefined,
  isValid: (answer) => answer !== null,
  startEditing: () => review.openPicker(),
  describeDispute: (suggestedLabel) => classNames[suggestedLabel],
  choices: classNames,
  // The number of leading choices that get a button and a digit key, if it is small enough.
  primaryChoiceCount: classNames.length,
  shortcuts: {},
  repeatableShortcuts: {},
  shortcutHelp: [],
  hasClasses: true,
  strings: {
    question: "Is this label right?",
    undisputed: "Not disputed. Next likeliest",
    editButton: "Other class",
    pickerTitle: "Which class is right?",
    allClasses: "All labels",
    classesTitle: "Classes",
    classesCaption: "",
    classColumn: "Label",
    countColumn: "Rows",
    disputesCaption: "Which classes are confused with which.",
    disputeNoun: "pairs of classes",
    historyTitle: "Rows kept in training",
    classNoun: "class",
  },
};

const hasDigitKey = (index) => task.primaryChoiceCount <= MAX_DIGIT_KEYS && index < task.primaryChoiceCount;

function appendChoiceButton(index) {
  const button = appendElement(getElement("editor"), "button", "", { "data-choice": index });
  appendElement(button, "span", task.choices[index], { dir: "auto" });
  appendElement(button, "small");
  if (hasDigitKey(index)) appendElement(button, "kbd", index + 1, { "aria-hidden": true });
  button.addEventListener("click", () => task.applyChoice(index));
  return button;
}
