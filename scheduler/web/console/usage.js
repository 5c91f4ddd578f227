import {h} from "./dom.js";
import * as format from "./format.js";
import {card, figure, meter, segments, spacer, table} from "./widgets.js";

const DAYS = {"": 7, "day": 1, "month": 30, "year": 365};

const total = (rows, key) => rows.reduce((sum, row) => sum + row[key], 0);
const hours = (value) => format.number(Number(value.toFixed(2)));

function breakdown(kind, heading, rows, shares) {
  const key = total(rows, "gpu_hours") > 0 ? "gpu_hours" : "cpu_hours";
  const sums = [...Map.groupBy(rows, (row) => row[kind])].map(([name, own]) => ({
    name, gpu_hours: total(own, "gpu_hours"), cpu_hours: total(own, "cpu_hours"), jobs: total(own, "jobs"),
    now: shares.find((share) => share.kind === kind && share.name === name),
  })).sort((a, b) => b[key] - a[key]);
  const all = total(sums, key);
  return card(`By ${kind}`, null, table([
    [heading, (sum) => sum.name],
    ["GPU hours", (sum) => hours(sum.gpu_hours), "number"],
    ["CPU hours", (sum) => hours(sum.cpu_hours), "number"],
    ["Jobs", (sum) => format.number(sum.jobs), "number"],
    ["GPUs now", ({now}) => now && `${now.gpus}${now.max_gpus === null ? "" : ` of ${now.max_gpus}`}`, "number"],
    ["Share of the use", (sum) => meter([sum[key] / all]), "wide"],
  ], sums, "No job has run in this period."));
}

export const usagePage = {
  title: () => "Usage",
  load({query}, ask) {
    const edges = [-(DAYS[query.span] ?? DAYS[""]), 1].map((days) => new Date(Date.now() + days * 86400000).toISOString());
    return {usage: ask("GetUsage", {edges, by_user: true, by_project: true}), listing: ask("ListShares")};
  },
  draw: ({usage: {rows}, listing: {shares}}) => [
    h("div.row", h("h1", "Usage"), spacer(), segments("span", [["day", "Day"], ["", "Week"], ["month", "30 days"], ["year", "Year"]])),
    h("div.figures", figure("GPU hours", hours(total(rows, "gpu_hours"))), figure("CPU hours", hours(total(rows, "cpu_hours"))),
      total(rows, "gpu_hours") > 0 && figure("Goodput", format.percent(100 * total(rows, "running_gpu_hours") / total(rows, "gpu_hours")),
        ["starting", "hung", "lost"].map((part) => `${hours(total(rows, `${part}_gpu_hours`))} h ${part}`).join(", ")),
      figure("Jobs started", format.number(total(rows, "jobs")))),
    h("div.columns", breakdown("user", "User", rows, shares), breakdown("project", "Project", rows, shares)),
  ],
};
