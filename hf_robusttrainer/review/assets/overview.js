// The tables and charts of the whole dataset and of the label sources.
const overview = (() => {
  const MAX_TABLE_ROWS = 100;
  // A class is named as a weakness if its accuracy is this far below the source's own.
  const MIN_WEAKNESS_GAP = 0.05;
  const ORIGINAL_LABEL_SOURCE = "label";
  const container = getElement("overview");
  const { strings } = task;
  const formatInterval = (value, low, high) =>
    `${formatPercent(value)} (${formatPercent(low)} to ${formatPercent(high)})`;

  function appendFigure(id, title, caption) {
    const figure = appendElement(container, "figure", "", { id });
    const heading = appendElement(figure, "figcaption");
    appendElement(heading, "h2", title);
    heading.append(caption);
    return figure;
  }

  // A column has a `title` and `format(record)`. It may have `isNumeric`, and `onClick(record)`, which makes links.
  function appendTable(figure, columns, records, totalCount, noun) {
    const table = appendElement(figure, "table");
    const getAttributes = ({ isNumeric }) => (isNumeric ? { class: "number" } : {});
    const header = appendElement(table, "tr");
    for (const column of columns) appendElement(header, "th", column.title, { scope: "col", ...getAttributes(column) });
    const shownRecords = records.slice(0, MAX_TABLE_ROWS);
    for (const record of shownRecords) {
      const tableRow = appendElement(table, "tr");
      for (const column of columns) {
        const cell = appendElement(tableRow, "td", column.onClick ? "" : column.format(record), getAttributes(column));
        if (!column.onClick) continue;
        appendElement(cell, "button", column.format(record), { class: "link" }).addEventListener("click", () =>
          column.onClick(record),
        );
      }
    }
    if (shownRecords.length < totalCount) {
      appendElement(figure, "p", `The first ${shownRecords.length} of ${formatCount(totalCount)} ${noun}.`, {
        class: "note",
      });
    }
  }

  const classColumn = {
    title: strings.classColumn,
    format: ({ classId }) => classNames[classId],
    onClick: ({ classId }) => view.loadRows({ ...NO_FILTERS, view: "suspects", class_id: classId }),
  };
  const createCountColumn = (title, key) => ({ title, format: (record) => formatCount(record[key]), isNumeric: true });

  function appendClasses(classes) {
    const records = classes.map((record, classId) => ({ ...record, classId }));
    records.sort((first, second) => second.flagged - first.flagged || second.rows - first.rows);
    const columns = [
      classColumn,
      createCountColumn(strings.countColumn, "rows"),
      createCountColumn("Disputed", "flagged"),
    ];
    if (classes.some((record) => record.noise_rate !== null)) {
      const format = ({ noise_rate: rate, noise_low: low, noise_high: high }) =>
        rate === null ? "no sampled check" : formatInterval(rate, low, high);
      columns.push({ title: "Wrong, estimated from checks", format, isNumeric: true });
    }
    const caption = `The most disputed first. Select one to see its suspects. ${strings.classesCaption}`;
    appendTable(
      appendFigure("classes", strings.classesTitle, caption),
      columns,
      records,
      records.length,
      strings.classesTitle.toLowerCase(),
    );
  }

  function appendDisputes({ disputes, disputeCount }) {
    const records = disputes.map(([classId, suggestedLabel, count]) => ({ classId, suggestedLabel, count }));
    const suggestionColumn = {
      title: "The model suggests",
      format: ({ suggestedLabel }) => task.describeDispute(suggestedLabel),
    };
    const columns = [classColumn, suggestionColumn, createCountColumn(strings.countColumn, "count")];
    appendTable(
      appendFigure("disputes", "Commonest disputes", strings.disputesCaption),
      columns,
      records,
      disputeCount,
      strings.disputeNoun,
    );
  }

  function renderDataset(data) {
    container.replaceChildren();
    appendElement(container, "p", backend.getSummary().headline);
    appendElement(container, "p", data.dataIssues);
    if (task.hasClasses) appendClasses(data.classes);
    if (data.disputes.length) appendDisputes(data);
    if (data.history.length) {
      const caption = task.hasClasses
        ? `The fraction of each ${strings.classNoun}, by epoch.`
        : "The fraction, by epoch.";
      charts.drawHistory(appendFigure("history", strings.historyTitle, caption), data);
    }
    if (data.points.length) {
      const sample =
        data.points.length < pageData.rowCount ? `A sample of ${formatCount(data.points.length)} rows. ` : "";
      charts.drawMap(
        appendFigure("map", "Map of the rows", `${sample}Similar rows lie together. Rings are disputed.`),
        data,
      );
    }
  }

  function formatSourceName({ source, is_model: isModel }) {
    if (isModel) return `${source} (model)`;
    return source === ORIGINAL_LABEL_SOURCE ? "The data's own labels" : source;
  }

  function describeWeakness({ is_reliable: isReliable, accuracy, class_accuracy: accuracyByClass }) {
    if (!isReliable) return "No better than chance";
    const [[name, lowest] = []] = Object.entries(accuracyByClass).sort(([, first], [, second]) => first - second);
    return lowest < accuracy - MIN_WEAKNESS_GAP ? `Lowest on ${name} (${formatPercent(lowest)})` : "";
  }

  function renderSources({ sources }) {
    container.replaceChildren();
    const formatAccuracy = ({ accuracy, accuracy_low: low, accuracy_high: high }) =>
      accuracy === null ? "unknown" : formatInterval(accuracy, low, high);
    const columns = [
      { title: "Source", format: formatSourceName },
      createCountColumn("Labels", "annotation_count"),
      { title: "Estimated accuracy", format: formatAccuracy, isNumeric: true },
      {
        title: "Agrees with the others",
        format: ({ agreement }) => (agreement === null ? "" : formatPercent(agreement)),
        isNumeric: true,
      },
      { title: "Weakness", format: describeWeakness },
    ];
    const caption =
      "Estimated from the sources' agreement, the rows and the checks, with 90% intervals. Only people's checks count as verified.";
    appendTable(appendFigure("sources", "Label sources", caption), columns, sources, sources.length, "sources");
  }

  return { renderers: { overview: renderDataset, sources: renderSources } };
})();
