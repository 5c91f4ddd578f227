// Builds and updates elements. Strings only ever become text or attributes, never markup.

const SVG_TAGS = new Set(["svg", "g", "path", "line", "text", "circle", "rect", "title"]);

// h("a.big", {href, onclick}, "text", [more]). Null, false and empty children are left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const inSvg = SVG_TAGS.has(tag) || tag.startsWith("svg:");
  const element = inSvg
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.replace("svg:", ""))
    : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const names = [...classes, attributes.class].filter(Boolean).join(" ");
  if (names) element.setAttribute("class", names);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "class" || value === null || value === undefined || value === false) continue;
    if (name.startsWith("on")) element[name] = value;
    else if (name === "style") element.style.cssText = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit", "onpointermove", "onpointerleave", "onpointerdown", "onpointerup"];

function patch(old, fresh) {
  for (const {name} of [...old.attributes]) if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const {name, value} of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) if (old[name] !== fresh[name]) old[name] = fresh[name];
  const {value, checked} = fresh;
  // Its owner draws what is inside.
  if (!old.hasAttribute("data-own")) update(old, [...fresh.childNodes]);
  if (old.matches("input, select") && old !== document.activeElement) Object.assign(old, {value, checked});
}

// Keeps the elements that are there, and with them focus, selection and scrolling.
export function update(parent, children) {
  const olds = [...parent.childNodes];
  children.forEach((fresh, at) => {
    const old = olds[at];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) old.replaceWith(fresh);
    else if (old.nodeType !== Node.TEXT_NODE) patch(old, fresh);
    else if (old.data !== fresh.data) old.data = fresh.data;
  });
  for (const old of olds.slice(children.length)) old.remove();
}
