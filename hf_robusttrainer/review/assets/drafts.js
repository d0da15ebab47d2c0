// Unconfirmed edits. Each stays in the browser's storage until its row is decided or the edit is undone.
const drafts = {
  records: undefined,

  load() {
    this.records = new StoredRecords(reviewer.name, "drafts");
  },

  has(row) {
    return Boolean(this.records.get(row.row));
  },

  // The answer that the card shows, and that Keep or Confirm records.
  getAnswer(row) {
    if (!task.renderEditor) return task.getOriginalAnswer(row);
    return this.has(row) ? this.records.get(row.row).answer : this.getUneditedAnswer(row);
  },

  getUneditedAnswer(row) {
    return decisions.getLabel(row.row) ?? row.resolved_label ?? task.getOriginalAnswer(row) ?? task.emptyAnswer;
  },

  setAnswer(row, answer) {
    if (isEqual(answer, this.getUneditedAnswer(row))) this.records.remove(row.row);
    else this.records.add({ row: row.row, answer });
  },
};
