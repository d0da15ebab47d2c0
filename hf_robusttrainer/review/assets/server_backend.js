// The backend under `robusttrainer review`. A decision stays in the browser's storage until the server has written it.
// `offline_backend.js` has the same members.
const backend = (() => {
  const RESCORING_POLL_MS = 80;
  const IDLE_POLL_MS = 1500;
  const REQUEST_TIMEOUT_MS = 60_000;
  const NO_RESPONSE =
    "The server does not answer. Run robusttrainer review again, and open the address that it prints.";
  // `revision` counts changes of the decisions file, and `scoredRevision` is the one that the scores include.
  let state = { revision: -1, scoredRevision: -1, summary: {}, team: { reviewers: [] }, notice: "" };
  let stateOwner;
  let errorMessage = "";
  let upload, pollTimer, onStateChange;

  async function sendRequest(path, query = {}, body = undefined) {
    const url = `${path}?${new URLSearchParams({ reviewer: reviewer.name, ...query })}`;
    const options = body === undefined ? {} : { method: "POST", body: JSON.stringify(body) };
    const response = await fetch(url, { ...options, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) }).catch(
      () => null,
    );
    if (!response?.ok) throw new Error(response ? await response.text() : NO_RESPONSE);
    return response.json();
  }

  // Responses can arrive out of order, so an older state never replaces a newer one. Returns whether the scores changed.
  function applyState(received) {
    if (received?.reviewer !== reviewer.name) return false;
    if (received.revision < state.revision || received.scoredRevision < state.scoredRevision) return false;
    const isRescored = stateOwner === reviewer.name && received.scoredRevision > state.scoredRevision;
    [state, stateOwner] = [received, reviewer.name];
    decisions.setSaved(state.decisions);
    return isRescored;
  }

  const isRescoring = () => state.revision > state.scoredRevision;

  async function synchronize(requestState) {
    let isRescored = false;
    try {
      isRescored = applyState(await requestState());
      errorMessage = "";
    } catch (error) {
      errorMessage = error.message;
    }
    onStateChange(isRescored);
    clearTimeout(pollTimer);
    pollTimer = setTimeout(pollServer, !errorMessage && isRescoring() ? RESCORING_POLL_MS : IDLE_POLL_MS);
  }

  async function postLocalDecisions() {
    const sent = decisions.local.getAll();
    const received = await sendRequest(
      "decisions",
      {},
      sent.map(({ row, label, chance, settles }) => ({ row, label, chance, settles })),
    );
    // A row that was decided again during the request is sent again.
    for (const record of sent) if (isEqual(decisions.local.get(record.row), record)) decisions.local.remove(record.row);
    return received;
  }

  async function uploadUntilSaved() {
    do await synchronize(postLocalDecisions);
    while (decisions.local.size && !errorMessage);
  }

  // At most one upload runs at a time, so that decisions arrive in order.
  function startUpload() {
    if (decisions.local.size) upload ??= uploadUntilSaved().finally(() => (upload = undefined));
    return upload;
  }

  function pollServer() {
    const known = stateOwner === reviewer.name ? `${state.revision},${state.scoredRevision}` : "";
    return startUpload() ?? synchronize(() => sendRequest("state", { known }));
  }

  const buildRows = (columns) => columns.row.map((_, index) => buildRow(columns, index));

  function getSaveStatus() {
    if (decisions.local.size) return errorMessage ? "Not saved" : "Saving…";
    return decisions.saved.size ? "Saved" : "";
  }

  function getError() {
    if (!errorMessage || !decisions.local.size) return errorMessage;
    return `${errorMessage} Decisions not yet saved: ${decisions.local.size}. The page keeps trying, and Finish can download them.`;
  }

  return {
    isOffline: false,
    limitNote: "",
    findOtherRoundDecisions: () => [],
    getSaveStatus,
    getError,
    getSummary: () => state.summary,
    getSummaryStatus: () =>
      pageData.canRescore && !errorMessage && (decisions.local.size || isRescoring()) ? "Updating…" : "",
    getTeam: () => state.team,
    getNotice: () => state.notice,
    isBlocked: () => Boolean(errorMessage),
    hasUnsavedWork: () => decisions.local.size > 0 && (!browserStorage.isPersistent || Boolean(errorMessage)),

    // Also called after the reviewer has changed.
    start(listener) {
      onStateChange = listener;
      decisions.setSaved([]);
      stateOwner = undefined;
      return pollServer();
    },

    async renameReviewer(name) {
      await startUpload();
      await sendRequest("reviewer", {}, name);
    },

    async fetchBatch(query) {
      // The server must know of every decision, to leave its row out.
      await startUpload();
      const { columns, offset, total } = await sendRequest("batch", query);
      return { rows: buildRows(columns), offset, total };
    },

    fetchRows: async (rowIndices, query) => buildRows(await sendRequest("rows", { ...query, indices: rowIndices })),
    fetchOverview: () => sendRequest("overview"),
    getThumbnailUrl: (row) => `thumbnails/${row.row}`,

    // An undefined `decision` retracts the row's decision.
    saveDecision(rowIndex, decision) {
      decisions.local.add(decision ?? { row: rowIndex });
      startUpload();
    },

    // Everyone's decisions, or only this reviewer's if the server has failed.
    async exportDecisions() {
      await startUpload();
      const content = errorMessage ? undefined : await sendRequest("decisions").catch(() => undefined);
      return content ? JSON.stringify(content, null, 2) : decisions.serialize();
    },
  };
})();
