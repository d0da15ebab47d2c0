// Parsing and formatting of typed numbers, with a decimal point or a decimal comma.
const numbers = (() => {
  // `decimalMark` is that of the user's file, or null if unknown. `labelRanges` has each output's [min, max].
  const { decimalMark, labelRanges } = pageData.taskOptions;
  const preferredMark = decimalMark ?? ".";
  const getOtherMark = (mark) => (mark === "." ? "," : ".");

  // The other mark, a space or an apostrophe may separate thousands. The result is undefined if `text` does not match.
  function parseWithMark(text, mark) {
    const separator = `[${getOtherMark(mark)}\\s']`;
    const integerPart = `(\\d*|[1-9]\\d{0,2}(${separator}\\d{3})+)`;
    const pattern = new RegExp(`^[+-]?(?=[${mark}]?\\d)${integerPart}([${mark}]\\d*)?([eE][+-]?\\d+)?$`);
    return pattern.test(text) ? Number(text.replace(new RegExp(separator, "g"), "").replace(mark, ".")) : undefined;
  }

  const format = (value) => `${value}`.replace(".", preferredMark);

  // "250.000" is valid under both marks. The preferred mark decides, unless the output's labels suggest the other.
  function isAmbiguous(preferred, other, outputIndex) {
    if (preferred === undefined || other === undefined || preferred === other) return false;
    const [min, max] = labelRanges[outputIndex];
    const getDistance = (value) => Math.max(0, min - value, value - max);
    return decimalMark ? getDistance(other) < getDistance(preferred) : getDistance(other) <= getDistance(preferred);
  }

  // Returns `{ value }`, with `error` if the value is null.
  function parse(typed, outputIndex) {
    const text = typed.normalize("NFKC").replace("\u2212", "-").trim();
    const preferred = parseWithMark(text, preferredMark);
    const other = parseWithMark(text, getOtherMark(preferredMark));
    if (isAmbiguous(preferred, other, outputIndex)) {
      const error = `This may be ${format(preferred)} or ${format(other)}. Drop the thousands separator, or add a decimal.`;
      return { value: null, error };
    }
    const value = preferred ?? other;
    // Training reads labels as 32-bit floats.
    return Number.isFinite(Math.fround(value))
      ? { value }
      : { value: null, error: `Type a number, such as ${format(-1.5)}` };
  }

  return { parse, format };
})();
