// Which view is open, which rows it lists and which of them is current. A tab keeps this through a reload.
const FILTER_IDS = { search: "search", class_id: "class-filter", data_issue: "issue-filter" };
const NO_FILTERS = { search: "", class_id: "", data_issue: "", duplicate_of: "" };

// A search, and a group of duplicates, also list checked rows and rows that are assigned to other reviewers.
const listsOnlyOpenRows = (query) => query.view !== "checked" && !query.search && query.duplicate_of === "";

const view = (() => {
  // An empty `offset` asks for the first batch, or in the queue for the reviewer's current round.
  const INITIAL_QUERY = { view: "queue", offset: "", ...NO_FILTERS };
  let query = INITIAL_QUERY;
  // "overview" or "sources" while one of them replaces the rows.
  let panel = "";
  let [rows, cursor, total] = [[], 0, 0];
  let [requestCount, isLoading, errorMessage] = [0, true, ""];

  const getStorageKey = () => buildStorageKey(reviewer.name, "view");
  const getCurrentRow = () => rows[cursor];
  const isFiltered = () => Object.keys(NO_FILTERS).some((name) => query[name] !== "");
  const hasNextBatch = () => query.offset + rows.length < total;
  const hasPreviousBatch = () => query.offset > 0;

  function isOpen(row) {
    const decision = decisions.get(row.row);
    return query.view === "disagreements" ? !decision?.settles : !decision;
  }

  // A round keeps its decided rows. The other views drop them, which moves later rows forward.
  function getNextOffset() {
    if (query.view === "queue") return query.offset + pageData.batchSize;
    return query.offset + (listsOnlyOpenRows(query) ? rows.filter(isOpen) : rows).length;
  }

  function render() {
    const openCount = rows.filter(isOpen).length;
    const flags = {
      isLoading,
      isFiltered: isFiltered(),
      hasNextBatch: hasNextBatch(),
      hasPreviousBatch: hasPreviousBatch(),
    };
    renderPage({ query, panel, rows, cursor, total, openCount, errorMessage, ...flags });
    if (!isLoading) tabStorage.set(getStorageKey(), { query, panel, rowIndex: getCurrentRow()?.row });
  }

  function moveCursor(index, message = "") {
    cursor = Math.max(0, Math.min(index, rows.length - 1));
    render();
    rowList.scrollToCursor(cursor);
    announceRow(getCurrentRow(), message);
    if (document.activeElement === document.body) card.focusContent();
  }

  // Only the latest request's result is shown, and nothing can be decided while it runs.
  async function runRequest(request, onResult) {
    const requestNumber = ++requestCount;
    isLoading = true;
    render();
    const result = await request().catch((error) => error);
    if (requestNumber !== requestCount) return;
    isLoading = false;
    errorMessage = result instanceof Error ? result.message : "";
    if (errorMessage) render();
    else onResult(result);
  }

  // `findCursor` selects the current row among the new `rows`. By default it is the first open one.
  function loadRows(changes, { message = "", findCursor = () => -1 } = {}) {
    panel = "";
    query = { ...query, offset: "", ...changes };
    if (query.view === "queue" && isFiltered()) query.view = "suspects";
    for (const [name, id] of Object.entries(FILTER_IDS)) {
      if (name in changes && getElement(id).value.trim() !== `${query[name]}`) getElement(id).value = query[name];
    }
    return runRequest(
      () => backend.fetchBatch(query),
      (batch) => {
        ({ rows, total, offset: query.offset } = batch);
        card.fitHeight(rows);
        const index = findCursor(rows);
        moveCursor(index < 0 && listsOnlyOpenRows(query) ? rows.findIndex(isOpen) : index, message);
      },
    );
  }

  function loadPanel(name) {
    panel = name;
    return runRequest(backend.fetchOverview, (data) => {
      overview.renderers[name](data);
      render();
    });
  }

  function loadNextBatch(message = "") {
    if (hasNextBatch()) loadRows({ offset: getNextOffset() }, { message });
  }

  function loadPreviousBatch(findCursor) {
    if (hasPreviousBatch()) loadRows({ offset: Math.max(0, query.offset - pageData.batchSize) }, { findCursor });
  }

  // The current row is never replaced, so that Accept means what the reviewer has read.
  async function refreshScores() {
    const requestNumber = requestCount;
    const isReordered = query.view === "suspects" && listsOnlyOpenRows(query);
    const request = isReordered
      ? backend.fetchBatch(query).then((batch) => batch.rows)
      : backend.fetchRows(
          rows.map(({ row }) => row),
          query,
        );
    const freshRows = await request.catch(() => null);
    if (!freshRows || requestNumber !== requestCount || isLoading) return;
    if (isReordered) {
      const keptRows = rows.filter((row, index) => index <= cursor || !isOpen(row) || drafts.has(row));
      const newRows = freshRows.filter((row) => isOpen(row) && !keptRows.some((kept) => kept.row === row.row));
      rows = [...keptRows, ...newRows].slice(0, rows.length);
    } else {
      const refreshRow = (old) => ({ ...old, ...freshRows.find(({ row }) => row === old.row) });
      rows = rows.map((row) => (row === getCurrentRow() || !isOpen(row) ? row : refreshRow(row)));
    }
    render();
  }

  function onStateChange(isRescored) {
    render();
    if (isLoading) return;
    const canRetry = errorMessage && !backend.isBlocked();
    if (panel && (canRetry || isRescored)) loadPanel(panel);
    else if (canRetry) loadRows({ offset: query.offset });
    else if (isRescored) refreshScores();
  }

  return {
    render,
    loadRows,
    loadNextBatch,
    loadPreviousBatch,
    getCurrentRow,
    getQuery: () => ({ ...query }),
    isReady: () => !isLoading && !panel,

    // Also called after the reviewer has changed.
    async start() {
      const stored = tabStorage.get(getStorageKey()) ?? { query: INITIAL_QUERY };
      [rows, isLoading] = [[], true];
      render();
      await backend.start(onStateChange);
      await loadRows(stored.query, { findCursor: (loaded) => loaded.findIndex(({ row }) => row === stored.rowIndex) });
      if (stored.panel) await loadPanel(stored.panel);
    },

    open(name) {
      if (name in overview.renderers) loadPanel(name);
      else loadRows({ view: name, ...NO_FILTERS });
    },

    selectRow(rowIndex) {
      if (isLoading) return;
      moveCursor(rows.findIndex(({ row }) => row === rowIndex));
      card.scrollIntoView();
    },

    stepCursor(step) {
      if (isLoading || panel) return;
      if (rows[cursor + step]) moveCursor(cursor + step);
      else if (step > 0) loadNextBatch();
      else loadPreviousBatch((loaded) => loaded.length - 1);
      card.scrollIntoView();
    },

    // After a decision. Skipped rows stay behind until nothing else is left.
    advanceCursor(message) {
      const isCandidate = (row) => !listsOnlyOpenRows(query) || isOpen(row);
      const nextIndex = rows.findIndex((row, index) => index > cursor && isCandidate(row));
      if (nextIndex >= 0) moveCursor(nextIndex, message);
      else if (listsOnlyOpenRows(query) || hasNextBatch()) loadRows({ offset: getNextOffset() }, { message });
      else moveCursor(cursor, message);
    },

    // Makes a row current, after `onFound(row)` has returned a message. `origin` is the query that listed the row.
    async showRow(rowIndex, origin, onFound = () => "") {
      const findIndex = () => rows.findIndex(({ row }) => row === rowIndex);
      if (panel) await loadRows({ offset: query.offset });
      if (findIndex() < 0 && origin?.view === "queue") await loadRows(origin);
      if (findIndex() < 0) {
        await runRequest(
          () => backend.fetchRows([rowIndex], origin ?? query),
          (fetched) => {
            rows = [...fetched, ...rows];
            total += fetched.length;
          },
        );
      }
      if (findIndex() < 0) return render();
      moveCursor(findIndex(), onFound(rows[findIndex()]));
      card.scrollIntoView();
    },
  };
})();
