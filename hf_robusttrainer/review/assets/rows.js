// Row objects, and the text that describes a row and its answers.
const DATA_ISSUES = {
  flagged: { filterName: "Disputed" },
  unlabelled: { filterName: "Without a label", describe: () => "Has no label" },
  duplicate: { filterName: "With duplicates", describe: () => "Has duplicates" },
  conflicting: { filterName: "Duplicates disagree", describe: () => "Its duplicates have other labels" },
  outlier: { filterName: "Outliers", describe: (row) => `Outlier, score ${row.outlier_score}` },
  truncated: { filterName: "Cut at max_length", describe: () => "Cut at max_length: the model read only the start" },
  in_training: { filterName: "Also in training", describe: () => "Also in training" },
};
const EXCERPT_LENGTH = 200;

// The column `review` is null, or the result of `describe_review` in annotation_index.py.
function buildRow(columns, index) {
  const { review, ...row } = Object.fromEntries(Object.entries(columns).map(([name, values]) => [name, values[index]]));
  return { ...row, ...review };
}

const getRowName = (row) => `Row ${row.id ?? row.row}`;

function getExcerpt(row) {
  const start = (row.text ?? "").slice(0, EXCERPT_LENGTH).trim();
  return (pageData.hasTitles ? start.split("\n")[0] : start.replace(/\s+/g, " ")) || getRowName(row);
}

function describeLabel(row) {
  const answer = task.getOriginalAnswer(row);
  return answer === null ? "No label" : task.describeAnswer(answer, row);
}

// How `answer` differs from the row's original label.
function describeChange(answer, row) {
  const original = task.getOriginalAnswer(row);
  const hasDifference = task.describeDifference && original !== null && !isEqual(answer, original);
  return hasDifference ? task.describeDifference(answer, row) : task.describeAnswer(answer, row);
}

function describeSuggestion(row) {
  const answer = task.getSuggestedAnswer(row);
  return answer === undefined ? "" : describeChange(answer, row);
}

function describeDecision(row, label) {
  const original = task.getOriginalAnswer(row);
  if (label === null) return "Discarded";
  if (original === null) return `Labelled ${describeChange(label, row)}`;
  if (isEqual(label, original)) return `Kept ${describeLabel(row)}`;
  return `${task.describeDifference ? "Changed:" : "Changed to"} ${describeChange(label, row)}`;
}
