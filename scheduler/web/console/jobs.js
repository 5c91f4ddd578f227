import {mayEnter, showDialog} from "./actions.js";
import {change, changed} from "./address.js";
import {call} from "./api.js";
import {compareAddress, MOST_COMPARED} from "./compare.js";
import {h} from "./dom.js";
import * as format from "./format.js";
import {latestOf} from "./metrics.js";
import {jobTable, searchBox, segments, spacer} from "./widgets.js";

const FIRST_ROWS = 100;
const MOST_ROWS = 3200;
const MOST_ROWS_WITH_METRICS = 200;

const limitOf = (query) => Math.min(Math.max(parseInt(query.rows) || FIRST_ROWS, 1), MOST_ROWS);

function sortingHeading(query) {
  return (label, order) => {
    const isChosen = order === (query.order ?? "state");
    const href = changed({order, reverse: isChosen && !query.reverse && "1"});
    return h("a", {href, title: "Sort the unfinished jobs"}, label, isChosen && (query.reverse ? " ↑" : " ↓"));
  };
}

// The browser remembers the last choice, and an address can name another.
const chosenMetrics = (query) => (query.columns ?? localStorage.getItem("columns") ?? "").split("\n").filter(Boolean);
const hasMetrics = (viewer) => (row) => mayEnter(viewer, row.user) && row.started_at && !row.elements;

// The whole jobs of rows that have ended, by id and end.
const endedJobs = new Map();

// Maps the ids of `rows` to their whole jobs, which have the metrics.
async function loadWhole(rows, ask) {
  if (endedJobs.size > 2000) endedJobs.clear();
  return new Map(await Promise.all(rows.map(async ({id, ended_at: end}) => {
    const job = endedJobs.get(id + end) ?? await ask("GetJob", {job: id}).catch((refusal) => {
      // It has been removed.
      if (refusal.code !== "NOT_FOUND") throw refusal;
    });
    if (end) endedJobs.set(id + end, job && {metrics: job.metrics});
    return [id, job];
  })));
}

async function chooseMetrics(rows, query) {
  const chosen = chosenMetrics(query);
  const jobs = [...(await loadWhole(rows.slice(0, 30), call)).values()];
  const names = [...new Set([...chosen, ...jobs.flatMap((job) => job?.metrics.map(({name}) => name) ?? [])])];
  const onchange = ({currentTarget: form}) => {
    const columns = [...form.querySelectorAll("input:checked")].map((input) => input.name).join("\n");
    localStorage.setItem("columns", columns);
    change({columns});
    dispatchEvent(new Event("stale"));
  };
  showDialog(h("form", {method: "dialog", onchange}, h("h2", "Metrics in the list"),
    h("div.scroll.short", names.map((name) => h("div", h("label", h("input", {type: "checkbox", name, checked: chosen.includes(name)}), ` ${name}`)))),
    names.length === 0 && h("p.faint", "None of your newest jobs here has reported one."), h("button", "Close")));
}

function pickBox(row, picked) {
  const isPicked = picked.includes(row.id);
  return h("input", {
    "type": "checkbox", "checked": isPicked, "disabled": !isPicked && picked.length >= MOST_COMPARED, "aria-label": `Compare job ${row.id}`,
    "onchange": () => change({pick: (isPicked ? picked.filter((id) => id !== row.id) : [...picked, row.id]).join(",")}),
  });
}

export const jobsPage = {
  title: () => "Jobs",
  async load({query}, ask, viewer) {
    const found = await ask("SearchJobs", {
      text: query.q, mine: query.whose === "mine", finished: query.show !== "unfinished",
      order: query.order, reverse: Boolean(query.reverse), limit: limitOf(query),
    });
    const rows = chosenMetrics(query).length > 0 ? found.jobs.filter(hasMetrics(viewer)) : [];
    return {found, whole: loadWhole(rows.slice(0, MOST_ROWS_WITH_METRICS), ask)};
  },
  draw({found, whole}, {query}, viewer) {
    const picked = (query.pick ?? "").split(",").filter(Boolean);
    const mark = (row) => h("span.pick", hasMetrics(viewer)(row) && pickBox(row, picked));
    const more = [
      ...chosenMetrics(query).map((name) => [name, (row) => h("b", latestOf(whole.get(row.id), name)), "number"]),
      ["Command", (row) => h("code", {title: row.command}, row.command), "wide"]];
    return [
      h("div.row", h("h1", "Jobs"), h("span.faint", `${format.number(found.unfinished)} unfinished`), spacer(),
        picked.length > 0 && h("button.primary", {onclick: () => location.assign(compareAddress(picked))}, `Compare ${format.count(picked.length, "job")}`),
        h("button", {onclick: () => chooseMetrics(found.jobs.filter(hasMetrics(viewer)), query)}, "Metrics…"),
        segments("show", [["", "All"], ["unfinished", "Unfinished"]]), segments("whose", [["", "Everybody's"], ["mine", "Mine"]]),
        searchBox("q", "Search by name, user, state, node")),
      h("section.card",
        jobTable(found.jobs, query.q ? "No job matches." : ["There are no jobs. Start one with ", h("code", "muster submit"), "."], {heading: sortingHeading(query), mark, more}),
        found.more && h("p.empty", limitOf(query) < MOST_ROWS ? h("a", {href: changed({rows: 2 * limitOf(query)})}, "Show more") : "There are more; narrow the search.")),
    ];
  },
};
