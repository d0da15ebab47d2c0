// The overview's two charts. Only the largest classes get a colour.
const charts = (() => {
  // The colour-blind safe palette of Okabe and Ito.
  const PALETTE = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"];
  const GREY = "#8a93a0";
  const [WIDTH, HEIGHT] = [800, 480];

  function createCanvas(figure, description, classes, legendNote) {
    const canvas = appendElement(figure, "canvas", "", {
      width: WIDTH,
      height: HEIGHT,
      role: "img",
      "aria-label": description,
    });
    const classIds = [...classes.keys()].filter((classId) => classes[classId].rows);
    const largestIds = classIds
      .toSorted((first, second) => classes[second].rows - classes[first].rows)
      .slice(0, PALETTE.length);
    const colours = new Map(largestIds.map((classId, index) => [classId, PALETTE[index]]));
    const legend = appendElement(figure, "div", "", { class: "legend" });
    legend.hidden = !task.hasClasses;
    for (const [classId, colour] of colours)
      appendElement(legend, "span", classNames[classId]).style.setProperty("--colour", colour);
    if (classIds.length > colours.size) {
      const total = `${formatCount(classIds.length)} ${task.strings.classesTitle.toLowerCase()}`;
      appendElement(figure, "p", `The ${colours.size} largest of ${total}. ${legendNote}`, { class: "note" });
    }
    return { context: canvas.getContext("2d"), colours };
  }

  function drawHistory(figure, { history, classes }) {
    const { context, colours } = createCanvas(figure, `${task.strings.historyTitle}, by epoch`, classes, "");
    const lastEpoch = history.at(-1).epoch;
    const scaleX = (epoch) => 80 + ((WIDTH - 110) * epoch) / lastEpoch;
    const scaleY = (fraction) => 16 + (HEIGHT - 64) * (1 - Math.min(1, fraction));
    Object.assign(context, {
      font: "24px sans-serif",
      fillStyle: getComputedStyle(figure.firstChild).color,
      textAlign: "right",
    });
    for (const fraction of [0, 0.5, 1]) {
      context.fillText(formatPercent(fraction), 68, scaleY(fraction) + 8);
      context.fillRect(scaleX(0), scaleY(fraction), scaleX(lastEpoch) - scaleX(0), 0.5);
    }
    Object.assign(context, { textAlign: "center", lineWidth: 3 });
    for (const epoch of [0, lastEpoch]) context.fillText(Number(epoch.toFixed(1)), scaleX(epoch), HEIGHT - 12);
    for (const [classId, colour] of colours) {
      context.strokeStyle = context.fillStyle = colour;
      context.beginPath();
      for (const { epoch, kept } of history) {
        const [x, y] = [scaleX(epoch), scaleY(kept[classId] / classes[classId].rows)];
        context.lineTo(x, y);
        context.fillRect(x - 4, y - 4, 8, 8);
      }
      context.stroke();
    }
  }

  function drawMap(figure, { points, classes }) {
    const isColoured = points.some(([, , classId]) => classId >= 0);
    const description = isColoured ? "A map of the rows, coloured by label" : "A map of the rows";
    const { context, colours } = createCanvas(figure, description, isColoured ? classes : [], "The others are grey.");
    context.lineWidth = 2;
    for (const [x, y, classId, isFlagged] of points) {
      context.strokeStyle = context.fillStyle =
        colours.get(classId) ?? (isFlagged && !isColoured ? PALETTE.at(-1) : GREY);
      context.globalAlpha = isFlagged ? 0.9 : 0.45;
      context.beginPath();
      context.arc(10 + x * (WIDTH - 20), 10 + y * (HEIGHT - 20), isFlagged ? 6 : 3, 0, 2 * Math.PI);
      if (isFlagged) context.stroke();
      else context.fill();
    }
  }

  return { drawHistory, drawMap };
})();
