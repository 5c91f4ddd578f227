// What is around every page: navigation, theme, keys, and signing in.

import {showDialog} from "./actions.js";
import {address} from "./address.js";
import {h} from "./dom.js";
import {facts, spacer} from "./widgets.js";

const SECTIONS = [["", "Overview"], ["jobs", "Jobs"], ["nodes", "Nodes"], ["experiments", "Experiments"], ["usage", "Usage"]];

const brand = () => h("a.brand", {href: address("")}, h("img", {src: "icon.svg", alt: ""}), "Muster");

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
}

function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem("theme") ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem("theme");
  else localStorage.setItem("theme", next);
  applyTheme();
}

function showKeys() {
  const keys = [["1 to 5", "Go to a section"], ["/", "Search"], ["j, k", "Next and previous row"], ["Enter", "Open it"],
    ["Tab", "Next link or button"], ["t", "Light or dark"], ["Esc", "Leave a field or a question"], ["?", "These keys"]];
  showDialog(h("form", {method: "dialog"}, h("h2", "Keys"), facts(keys.map(([key, does]) => [h("kbd", key), does])), h("button", "Close")));
}

function moveRow(step) {
  const links = [...document.querySelectorAll("main tbody td:first-child a")];
  links[Math.max(links.indexOf(document.activeElement) + step, 0)]?.focus();
}

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Escape" || (event.key === "Enter" && event.target.type === "search")) event.target.blur();
    return;
  }
  const act = {
    ...Object.fromEntries(SECTIONS.map(([section], at) => [at + 1, () => location.assign(address(section))])),
    "/": () => document.querySelector("input[type=search]")?.focus(),
    "j": () => moveRow(1),
    "k": () => moveRow(-1),
    "t": toggleTheme,
    "?": showKeys,
  }[event.key];
  if (!act) return;
  event.preventDefault();
  act();
}

export function header(current, viewer, signOut) {
  return h("header.row", brand(),
    h("nav", [...SECTIONS, ...(viewer?.admin ? [["audit", "Audit"]] : [])].map(([section, label]) => h("a", {"href": address(section), "aria-current": section === current && "page"}, label))),
    spacer(), h("span.faint", viewer && `${viewer.user}${viewer.admin ? ", administrator" : ""}`),
    h("button", {onclick: toggleTheme}, "Theme"), h("button", {onclick: showKeys}, "Keys"), h("button", {onclick: signOut}, "Sign out"));
}

export function signInForm(problem, signIn) {
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(event.target.elements.token.value.trim());
  };
  return [h("header.row", h("p", brand())), h("main.narrow", {id: "sign-in"}, h("form.card", {onsubmit}, h("h1", "Sign in"),
    h("p", "Run ", h("code", "muster web"), " in a terminal, and open the address that it prints. Or paste a token:"),
    h("p.row", h("input.grow", {"name": "token", "type": "password", "required": true, "pattern": "\\s*\\w+\\s*", "placeholder": "mst_…", "aria-label": "Token"}),
      h("button.primary", "Sign in")),
    h("p.bad", {role: "alert"}, problem)))];
}
