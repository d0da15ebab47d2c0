// Renders the page around the card and the list from the state of `view`.
const VIEW_HINTS = {
  queue: "A random sample. Each answer counts towards the estimate of wrong labels.",
  suspects: "The likeliest errors first. They fix labels fastest, but cannot tell how many are wrong.",
  checked: "Everyone's checks, the latest first, with earlier rounds. Decide again to overrule one.",
  disagreements: "Your decision settles a row. Every reviewer's answer stays on file.",
};

function describeEmptyList({ query, isLoading, isFiltered }) {
  if (isLoading) return "Loading…";
  if (isFiltered) return "No rows match.";
  if (query.view === "checked") return "No row has been checked yet.";
  if (query.view === "disagreements") return "No disagreements are left to settle.";
  return "No rows are left to check here. Finish shows the next step.";
}

function describePosition({ query, rows, total, openCount }) {
  if (!rows.length) return "";
  if (query.view === "queue") {
    return `Round ${Math.floor(query.offset / pageData.batchSize) + 1}: ${rows.length - openCount} of ${rows.length} done`;
  }
  const first = Number(query.offset) + 1;
  const range = `${formatCount(first)}–${formatCount(first + rows.length - 1)} of ${formatCount(Math.max(total, rows.length))}`;
  return query.duplicate_of === "" ? range : `${range} duplicates`;
}

function describeAgreement({ agreement: [agreeingCount, overlapCount] = [0, 0] }) {
  if (!overlapCount) return "";
  const fraction = formatPercent(agreeingCount / overlapCount);
  return `Reviewers agreed on ${formatCount(agreeingCount)} of the ${formatQuantity(overlapCount, "row")} that several answered (${fraction}).`;
}

function renderHeader({ errorMessage }, team) {
  const draftCount = drafts.records.size;
  const shardSuffix = reviewer.shard.count > 1 ? ` (${reviewer.shard.index + 1} of ${reviewer.shard.count})` : "";
  const hasOtherChecks = team.checkedCount > decisions.getAll().length;
  setText("counts", decisions.formatCounts());
  setText("total-count", hasOtherChecks ? `(${formatCount(team.checkedCount)} in all)` : "");
  // The page must not say "Saved" beside an unconfirmed edit.
  setText("save-status", draftCount ? "" : backend.getSaveStatus());
  setVisible("show-draft", draftCount > 0);
  setText("show-draft", `${formatQuantity(draftCount, "edit")} not confirmed`);
  setText("show-reviewer", reviewer.isNamed ? `${reviewer.name}${shardSuffix}` : "Add your name");
  setText("error", backend.getError() || errorMessage);
  setText("notice", backend.getNotice());
}

function renderTabs({ query, panel }, team) {
  const currentName = panel || query.view;
  for (const tab of getElement("views").children) setCurrent(tab, tab.dataset.view === currentName);
  setVisible(
    "disagreements-tab",
    currentName === "disagreements" || team.disagreementCount > 0 || team.reviewers.length > 1,
  );
  setText("disagreement-count", team.disagreementCount ? `(${formatCount(team.disagreementCount)})` : "");
  setVisible("sources-tab", Boolean(backend.getSummary().hasSources));
  setText("hint", VIEW_HINTS[currentName] ?? "");
}

function renderButtons(state) {
  const row = state.rows[state.cursor];
  const canDecide = Boolean(row) && !backend.isBlocked();
  setEnabled("keep", canDecide && task.isValid(drafts.getAnswer(row)));
  setEnabled("accept", canDecide && task.getSuggestedAnswer(row) !== undefined);
  setEnabled("other", canDecide);
  setEnabled("discard", canDecide);
  setEnabled("undo", !backend.isBlocked() && review.canUndo());
  setEnabled("previous", state.hasPreviousBatch);
  setEnabled("next", state.hasNextBatch);
  setVisible("clear", state.isFiltered);
}

function renderPage(state) {
  const team = backend.getTeam();
  const { headline = "", advice = "" } = backend.getSummary();
  renderHeader(state, team);
  renderTabs(state, team);
  setVisible("workspace", !state.panel);
  setVisible("overview", Boolean(state.panel));
  getElement("workspace").setAttribute("aria-busy", state.isLoading);
  card.render(state.rows[state.cursor], state.query.search);
  rowList.render(state.rows, state.cursor);
  renderButtons(state);
  setText("empty", describeEmptyList(state));
  setText("position", describePosition(state));
  setText("headline", headline);
  setText("advice", advice);
  setText("agreement", describeAgreement(team));
  setText("summary-status", backend.getSummaryStatus());
  finishDialog.render();
}

// For screen readers.
function announceRow(row, message) {
  if (!row) return setText("announcement", `${message} ${getElement("empty").textContent}`.trim());
  const label = decisions.getLabel(row.row);
  const sentences = [message, `${getExcerpt(row)}.`, row.unlabelled ? "No label." : `Labelled ${describeLabel(row)}.`];
  if ((row.flagged || row.unlabelled) && describeSuggestion(row))
    sentences.push(`The model suggests ${describeSuggestion(row)}.`);
  if (label !== undefined) sentences.push(`${describeDecision(row, label)}.`);
  setText("announcement", sentences.join(" ").trim());
}
