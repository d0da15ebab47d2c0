// JSON values in Web Storage. If the browser refuses a write, the value stays in memory and `isPersistent` is false.
class JsonStorage {
  isPersistent = true;
  #unwritten = new Map();
  #areaName;

  constructor(areaName) {
    this.#areaName = areaName;
  }

  #access(operation) {
    try {
      return operation(window[this.#areaName]);
    } catch {
      this.isPersistent = false;
    }
  }

  get(key) {
    return this.#unwritten.get(key) ?? this.#access((area) => JSON.parse(area.getItem(key))) ?? undefined;
  }

  getKeys(prefix) {
    const keys = new Set([...(this.#access(Object.keys) ?? []), ...this.#unwritten.keys()]);
    return [...keys].filter((key) => key.startsWith(prefix));
  }

  set(key, value) {
    this.#unwritten.set(key, value);
    this.#access((area) => {
      area.setItem(key, JSON.stringify(value));
      this.#unwritten.delete(key);
    });
  }

  remove(key) {
    this.#unwritten.delete(key);
    this.#access((area) => area.removeItem(key));
  }
}

const browserStorage = new JsonStorage("localStorage");
const tabStorage = new JsonStorage("sessionStorage");

// All local files can share one storage area, so each key names the dataset, the review round and the reviewer.
const DATASET_PREFIX = `robusttrainer:${pageData.datasetKey}`;
const ROUND_PREFIX = `${DATASET_PREFIX}/${pageData.roundKey}/`;
const buildStorageKey = (reviewerName, name) => `${ROUND_PREFIX}${encodeURIComponent(reviewerName)}/${name}`;

// Records by `row`, the oldest first. Each has its own storage item, so that two tabs cannot overwrite each other's.
class StoredRecords {
  #prefix;
  #records;

  constructor(reviewerName, name) {
    this.#prefix = buildStorageKey(reviewerName, `${name}/`);
    const records = browserStorage.getKeys(this.#prefix).map((key) => browserStorage.get(key));
    records.sort((first, second) => first.time - second.time);
    this.#records = new Map(records.map((record) => [record.row, record]));
  }

  get size() {
    return this.#records.size;
  }

  get(rowIndex) {
    return this.#records.get(rowIndex);
  }

  getAll() {
    return [...this.#records.values()];
  }

  add(record) {
    this.#records.delete(record.row);
    this.update({ ...record, time: Date.now() });
  }

  // Unlike `add`, it keeps the record's position.
  update(record) {
    this.#records.set(record.row, record);
    browserStorage.set(this.#prefix + record.row, record);
  }

  remove(rowIndex) {
    browserStorage.remove(this.#prefix + rowIndex);
    return this.#records.delete(rowIndex);
  }

  // A row that has a record in `target` keeps both.
  moveTo(target) {
    for (const record of this.getAll().filter(({ row }) => !target.get(row))) {
      target.add(record);
      this.remove(record.row);
    }
  }
}
