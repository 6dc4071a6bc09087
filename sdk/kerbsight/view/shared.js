const byId = id => document.getElementById(id);

// Everything from the run enters a page here or through textContent, so it stays text.
function add(parent, tag, text = "", attributes = {}) {
  const child = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  child.textContent = text;
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  return child;
}

function showFigures(list, figures) {
  list.replaceChildren();
  for (const [label, value] of Object.entries(figures)) {
    const figure = add(list, "div");
    add(figure, "dt", label);
    add(figure, "dd", value, value === "unknown" ? {class: "unknown"} : {});
  }
}
