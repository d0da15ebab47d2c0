// The backend of the offline file: rows come from the page's data, and decisions stay in the browser's storage.
// `server_backend.js` has the same members.
const backend = (() => {
  const { columns, orders, batchSize, overlapInterval } = pageData;
  // "Index" here is an index into `columns`.
  const indexByRow = new Map(columns.row.map((rowIndex, index) => [rowIndex, index]));
  const earlierRows = orders.checked.map((index) => columns.row[index]);
  let searchTexts;

  const isDecided = (index) => decisions.get(columns.row[index]) !== undefined;
  const getCheckedRows = () =>
    new Set([
      ...decisions
        .getAll()
        .map(({ row }) => row)
        .reverse(),
      ...earlierRows,
    ]);
  // The fingerprint is a hash, so the shards are random samples, and every browser computes the same ones.
  const getShardIndex = (index) => parseInt(columns.fingerprint[index].slice(-8), 16) % reviewer.shard.count;
  const isInOwnShard = (index) => getShardIndex(index) === reviewer.shard.index;

  // The reviewer's shard of the queue. Every `overlapInterval`-th row comes from the next shard, to measure agreement.
  function buildQueue() {
    const { index: shardIndex, count: shardCount } = reviewer.shard;
    const ownIndices = orders.queue.filter(isInOwnShard);
    if (shardCount === 1) return ownIndices;
    const nextIndices = orders.queue.filter((index) => getShardIndex(index) === (shardIndex + 1) % shardCount);
    const isOverlapDue = (rank) => (rank + 1) % (overlapInterval - 1) === 0 && rank < nextIndices.length;
    return ownIndices.flatMap((index, rank) => (isOverlapDue(rank) ? [index, nextIndices[rank]] : [index]));
  }

  // The round after the last decided row, or at the end of the queue the first round with a skipped row.
  function findCurrentOffset(queue) {
    const isSampled = (index) => decisions.get(columns.row[index])?.chance !== undefined;
    const start = queue.findLastIndex(isSampled) + 1;
    const later = queue.findIndex((index, rank) => rank >= start && !isDecided(index));
    const rank = later >= 0 ? later : queue.findIndex((index) => !isDecided(index));
    return rank < 0 ? queue.length : rank - (rank % batchSize);
  }

  function getRound(requestedOffset) {
    const queue = buildQueue();
    const offset =
      requestedOffset !== "" && requestedOffset < queue.length ? requestedOffset : findCurrentOffset(queue);
    const rows = queue
      .slice(offset, offset + batchSize)
      .map((index) => ({ ...buildRow(columns, index), chance: pageData.samplingProbabilities[index] }));
    return { rows, offset, total: queue.length };
  }

  function getOrder(query) {
    if (query.view === "checked")
      return [...getCheckedRows()].filter((row) => indexByRow.has(row)).map((row) => indexByRow.get(row));
    if (query.view === "disagreements") return orders.disagreements.filter((index) => !isDecided(index));
    if (!listsOnlyOpenRows(query)) return orders.suspects;
    const checkedRows = getCheckedRows();
    return orders.suspects.filter((index) => isInOwnShard(index) && !checkedRows.has(columns.row[index]));
  }

  function findIndices(query) {
    const terms = splitTerms(query.search);
    if (terms.length) {
      searchTexts ??= columns.row.map((row, index) =>
        `${columns.id?.[index] ?? row}\n${columns.text?.[index] ?? ""}`.toLowerCase(),
      );
    }
    return getOrder(query).filter(
      (index) =>
        (query.class_id === "" || columns.class_ids[index].includes(Number(query.class_id))) &&
        (query.data_issue === "" || columns[query.data_issue][index]) &&
        (query.duplicate_of === "" || columns.duplicate_of[index] === query.duplicate_of) &&
        terms.every((term) => searchTexts[index].includes(term)),
    );
  }

  const getDownloadCountKey = () => buildStorageKey(reviewer.name, "download-count");
  // A downloaded decision is marked, so that the page can tell which ones exist only in this browser.
  const getUndownloaded = () => decisions.getAll().filter(({ isDownloaded }) => !isDownloaded);

  // This reviewer's undownloaded decisions from other rounds, for rows that this round has no decision on.
  function findOtherRoundDecisions() {
    const isOwnDecision = (key) =>
      key.includes(`/${encodeURIComponent(reviewer.name)}/decisions/`) || /:\d+$/.test(key);
    const keys = browserStorage
      .getKeys(DATASET_PREFIX)
      .filter((key) => !key.startsWith(ROUND_PREFIX) && isOwnDecision(key));
    const checkedRows = getCheckedRows();
    return keys
      .map((key) => browserStorage.get(key))
      .filter(({ row, isDownloaded }) => !isDownloaded && !checkedRows.has(row));
  }

  function getSaveStatus() {
    if (!browserStorage.isPersistent || !decisions.local.size) return "";
    // The count differs after a downloaded decision is undone.
    const isDownloaded =
      !getUndownloaded().length && browserStorage.get(getDownloadCountKey()) === decisions.local.size;
    return isDownloaded ? "Downloaded" : "Saved in this browser";
  }

  return {
    isOffline: true,
    limitNote:
      indexByRow.size < pageData.rowCount
        ? `This file holds ${formatCount(indexByRow.size)} of the ${formatCount(pageData.rowCount)} rows. robusttrainer review has them all.`
        : "",
    findOtherRoundDecisions,
    getSaveStatus,
    getSummary: () => pageData.summary,
    getSummaryStatus: () =>
      pageData.canRescore ? "This file does not update. Your checks count once your download is used." : "",
    getTeam: () => ({
      ...pageData.team,
      checkedCount: getCheckedRows().size,
      disagreementCount: getOrder({ view: "disagreements" }).length,
    }),
    getNotice: () => "",
    getError: () =>
      browserStorage.isPersistent ? "" : "This browser does not store your decisions. Download them before you leave.",
    isBlocked: () => false,
    hasUnsavedWork: () => !browserStorage.isPersistent && getUndownloaded().length > 0,
    start() {},
    async renameReviewer() {},

    async fetchBatch(query) {
      if (query.view === "queue") return getRound(query.offset);
      const indices = findIndices(query);
      const offset = query.offset < indices.length ? Number(query.offset) : 0;
      return {
        rows: indices.slice(offset, offset + batchSize).map((index) => buildRow(columns, index)),
        offset,
        total: indices.length,
      };
    },

    fetchRows: async (rowIndices) =>
      rowIndices.filter((row) => indexByRow.has(row)).map((row) => buildRow(columns, indexByRow.get(row))),
    fetchOverview: async () => pageData.overview,
    getThumbnailUrl: (row) => row.thumbnail,

    // An undefined `decision` retracts the row's decision.
    saveDecision(rowIndex, decision) {
      if (decision) decisions.local.add({ ...decision, isDownloaded: undefined });
      else decisions.local.remove(rowIndex);
    },

    async exportDecisions() {
      for (const decision of getUndownloaded()) decisions.local.update({ ...decision, isDownloaded: true });
      browserStorage.set(getDownloadCountKey(), decisions.local.size);
      return decisions.serialize();
    },
  };
})();
