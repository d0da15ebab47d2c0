// One class for each row. Rows hold class ids and answers are class names. Selecting a class decides the row.
Object.assign(task, {
  getOriginalAnswer: (row) => classNames[row.label] ?? null,
  getSuggestedAnswer: (row) => classNames[row.alternative],
  describeAnswer: (answer) => answer,
  applyChoice: (classId) => review.decideRow(() => classNames[classId]),
  shortcutHelp: [
    ["e", "Other class: type its name."],
    ["1–9", "With up to nine classes, select one at once."],
  ],
});
