const byId = id => document.getElementById(id);

// Everything from the run enters a page here or through textContent, so it stays text.
function add(parent, tag, text = "", attributes = {}) {
  const child = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  child.textContent = text;
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  return child;
}

const TONES = {GO: "good", SLOW: "warn", STOP: "bad"};
const sentence = reason => `${reason.cause}: ${reason.remedy}.`;

// What follows the word GO, SLOW or STOP.
function explain({word, speed_limit_mps: limit, reason}) {
  const speed = word === "STOP" || limit === null ? "" : `Up to ${limit.toFixed(limit < 0.1 ? 2 : 1)} m/s. `;
  return speed + (reason ? sentence(reason) : "The way is free.");
}

function showFigures(list, figures) {
  list.replaceChildren();
  for (const [label, value] of Object.entries(figures)) {
    const figure = add(list, "div");
    add(figure, "dt", label);
    add(figure, "dd", value, value === "unknown" ? {class: "unknown"} : {});
  }
}
