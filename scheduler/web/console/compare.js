// Several jobs side by side: the settings in which they differ, and their metrics on the same charts.

import {address} from "./address.js";
import {Refusal} from "./api.js";
import {h} from "./dom.js";
import * as format from "./format.js";
import {colourAt, loadCurves, metricsCard} from "./metrics.js";
import {badge, card, link, table} from "./widgets.js";

export const MOST_COMPARED = 16;

export const compareAddress = (ids) => address("compare", "", {jobs: ids.join(",")});

function settingsTable(jobs, settings) {
  const differs = (name) => settings.some((each) => each[name] !== settings[0][name]);
  const names = [...new Set(settings.flatMap(Object.keys))].filter(differs).sort();
  return table([
    ["Job", (at) => [h("span", {style: `color: ${colourAt(at)}`}, "● "), link("jobs", jobs[at].id)]],
    ["Name", (at) => link("jobs", jobs[at].id, jobs[at].name)],
    ["State", (at) => badge(jobs[at].state)],
    ["Run time", (at) => format.runTime(jobs[at]), "number"],
    ...names.map((name) => [name, (at) => h("code", {title: settings[at][name]}, settings[at][name] ?? "–")]),
  ], [...jobs.keys()]);
}

export const comparePage = {
  title: () => "Comparison",
  async load({query}, ask) {
    const ids = [...new Set((query.jobs ?? "").split(",").filter(Boolean))];
    if (ids.length === 0 || ids.length > MOST_COMPARED) throw new Refusal({code: "INVALID", message: `choose 1 to ${MOST_COMPARED} jobs in the list of jobs`});
    const [jobs, answers] = await Promise.all(["GetJob", "GetSettings"].map((method) => Promise.all(ids.map((job) => ask(method, {job})))));
    return {jobs, settings: answers.map(({settings}) => settings), curves: loadCurves(jobs, query, ask)};
  },
  draw: ({jobs, settings, curves}, {query}) => [
    h("div.row", h("h1", "Comparison"), h("a", {href: address("jobs", "", {pick: query.jobs})}, "Change the jobs")),
    card("What differs", null, settingsTable(jobs, settings)),
    metricsCard(jobs, curves, query),
  ],
};
