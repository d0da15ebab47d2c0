// This reviewer's decisions in this review. Python's annotation store combines them with everyone else's.
// A decision is an entry of a decisions file. Its `label` is an answer, or null for a discarded row.
const decisions = {
  // Those that the server has written, by row index.
  saved: new Map(),
  // Those that only this browser has. A record without a `label` retracts a saved decision.
  local: undefined,

  load() {
    this.local = new StoredRecords(reviewer.name, "decisions");
  },

  setSaved(entries) {
    this.saved = new Map(entries.map((entry) => [entry.row, entry]));
  },

  get(rowIndex) {
    const decision = this.local.get(rowIndex) ?? this.saved.get(rowIndex);
    return decision?.label === undefined ? undefined : decision;
  },

  getLabel(rowIndex) {
    return this.get(rowIndex)?.label;
  },

  // The oldest first.
  getAll() {
    const unchanged = [...this.saved.values()].filter(({ row }) => !this.local.get(row));
    return [...unchanged, ...this.local.getAll().filter(({ label }) => label !== undefined)];
  },

  // `row.overrule` has the keys by which an entry overrules the answers that the card shows.
  create(row, label) {
    return {
      row: row.row,
      id: row.id,
      fingerprint: row.fingerprint,
      was: task.getOriginalAnswer(row),
      word_indices: row.word_indices ?? undefined,
      label,
      chance: this.get(row.row)?.chance ?? row.chance ?? undefined,
      ...row.overrule,
    };
  },

  // The content of a decisions file with the earlier rounds' entries, followed by this reviewer's.
  serialize() {
    const entries = this.getAll().map(({ time, isDownloaded, ...entry }) => ({ ...entry, source: reviewer.name }));
    return JSON.stringify({ ...pageData.earlier, entries: [...pageData.earlier.entries, ...entries] }, null, 2);
  },

  formatCounts() {
    const all = this.getAll();
    const discardedCount = all.filter(({ label }) => label === null).length;
    const correctedCount = all.filter(
      ({ was, label }) => label !== null && was !== null && !isEqual(label, was),
    ).length;
    const parts = [`${formatCount(all.length)} checked`, `${formatCount(correctedCount)} corrected`];
    if (discardedCount) parts.push(`${formatCount(discardedCount)} discarded`);
    return parts.join(", ");
  },
};
