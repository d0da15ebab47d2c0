// The reviewer at this browser. Until they give a name they have a generated one, so two people never share decisions.
const reviewer = {
  STORAGE_KEY: "robusttrainer:reviewer",
  name: "",
  isNamed: false,
  // The shard of the offline file's rows that this reviewer takes.
  shard: { index: 0, count: 1 },

  // A shard lasts through all rounds of a dataset.
  getShardKey: (name) => `${DATASET_PREFIX}/shard/${encodeURIComponent(name)}`,

  load() {
    if (!browserStorage.get(this.STORAGE_KEY)) {
      const suffix = crypto.getRandomValues(new Uint32Array(1))[0].toString(36).slice(-5);
      browserStorage.set(this.STORAGE_KEY, { name: `Reviewer ${suffix}`, isNamed: false });
    }
    Object.assign(this, browserStorage.get(this.STORAGE_KEY));
    this.shard = browserStorage.get(this.getShardKey(this.name)) ?? { index: 0, count: 1 };
    decisions.load();
    drafts.load();
  },

  // Work under the generated name moves to `name`. After a real name, `name` is another person.
  async setName(name, shard) {
    if (!this.isNamed && name !== this.name) {
      await backend.renameReviewer(name);
      decisions.local.moveTo(new StoredRecords(name, "decisions"));
      drafts.records.moveTo(new StoredRecords(name, "drafts"));
    }
    browserStorage.set(this.getShardKey(name), shard);
    browserStorage.set(this.STORAGE_KEY, { name, isNamed: true });
    this.load();
  },
};
