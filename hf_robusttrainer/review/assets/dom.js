// The page's data and DOM helpers. Users' text reaches the document only as text nodes.
const getElement = (id) => document.getElementById(id);
const pageData = JSON.parse(getElement("data").textContent);
const { classNames } = pageData;

const formatCount = (count) => count.toLocaleString("en");
const formatQuantity = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatPercent = (fraction) => `${Math.round(fraction * 100)}%`;
const splitTerms = (text) => text.toLowerCase().split(/\s+/).filter(Boolean);
const isEqual = (first, second) => JSON.stringify(first) === JSON.stringify(second);

function appendElement(parent, tag, text = "", attributes = {}) {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function appendHighlighted(parent, tag, text, searchTerms, attributes) {
  const MAX_HIGHLIGHTS = 500;
  const element = appendElement(parent, tag, "", { dir: "auto", ...attributes });
  const pattern = searchTerms.map((term) => term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|");
  let end = 0;
  for (const match of pattern ? text.matchAll(new RegExp(pattern, "gi")) : []) {
    if (element.childElementCount === MAX_HIGHLIGHTS) break;
    element.append(text.slice(end, match.index));
    appendElement(element, "mark", match[0]);
    end = match.index + match[0].length;
  }
  element.append(text.slice(end));
}

// Assigning unchanged text would make a screen reader repeat an alert.
function setText(id, text) {
  if (getElement(id).textContent !== text) getElement(id).textContent = text;
}

// Lets a name such as card_payment_fee wrap after an underscore, and not within a word.
function setWrappableText(id, text) {
  if (getElement(id).textContent === text) return;
  getElement(id).replaceChildren(...text.split(/(?<=[_/])/).flatMap((part) => [part, document.createElement("wbr")]));
}

function setVisible(id, isVisible) {
  getElement(id).hidden = !isVisible;
}

// Unlike `disabled`, this attribute keeps the button in the tab order.
function setEnabled(id, isEnabled) {
  getElement(id).setAttribute("aria-disabled", !isEnabled);
}

function setCurrent(element, isCurrent) {
  if (isCurrent) element.setAttribute("aria-current", "true");
  else element.removeAttribute("aria-current");
}

// The second click of a double click would act on the next row, or undo a second decision.
function onSingleClick(element, listener) {
  element.addEventListener("click", (event) => {
    if (event.detail <= 1) listener();
  });
}
