// Parts that several pages have.

import {address, change, changed, here} from "./address.js";
import {h} from "./dom.js";
import * as format from "./format.js";

const TONES = {
  RUNNING: "live", SUCCEEDED: "good", READY: "good", ALLOCATED: "good",
  FAILED: "bad", LOST: "bad", ABANDONED: "bad", DOWN: "bad", UNREACHABLE: "bad", FAULTY: "bad", METRIC_MISSING: "bad",
  CANCELLED: "faint", STOPPED: "faint", EARLY_STOPPED: "faint", FREE: "faint",
};

export const badge = (state) => h("span.badge", {class: TONES[state] ?? "warn"}, format.words(state));
export const link = (section, id, text = id) => id && h("a", {href: address(section, id)}, text);
export const empty = (...text) => h("p.empty", text);
export const spacer = () => h("span.grow");

export function card(title, controls, ...content) {
  return h("section.card", {"aria-label": title}, h("div.row", h("h2", title), spacer(), controls), content);
}

export const callout = (tone, title, ...content) => h("section.card.callout", {class: tone}, h("h2", title), content);

export function figure(label, value, note, tone) {
  return h("div.card", h("span.faint", label), h("strong", {class: tone}, value), h("span.faint", note));
}

export function facts(pairs) {
  return h("dl", pairs.filter(([, value]) => value || value === 0).map(([name, value]) => [h("dt", name), h("dd", value)]));
}

// A column is [heading, what it shows of a row, its class].
export function table(columns, rows, otherwise, height = "") {
  if (rows.length === 0) return empty(otherwise);
  const cell = (row, [, show, kind]) => {
    const content = show(row);
    return h("td", {class: kind, title: kind === "wide" && typeof content === "string" && content}, content);
  };
  return h("div.scroll", {class: height}, h("table",
    h("thead", h("tr", columns.map(([heading, , kind]) => h("th", {class: kind, scope: "col"}, heading)))),
    h("tbody", rows.map((row) => h("tr", columns.map((column) => cell(row, column)))))));
}

// The first choice is the default.
export function segments(option, choices) {
  const chosen = here().query[option] ?? "";
  return h("span.segments", choices.map(([value, label]) =>
    h("a", {"href": changed({[option]: value}), "aria-current": value === chosen && "true"}, label)));
}

export function searchBox(option, label) {
  return h("input", {
    "type": "search", "placeholder": label, "aria-label": label, "maxlength": 64, "value": here().query[option] ?? "",
    "oninput": (event) => change({[option]: event.target.value}),
  });
}

// Parts are [share from 0 to 1, class].
export const meter = (...parts) =>
  h("div.meter", parts.map(([share, tone]) => h("span", {class: tone, style: `width: ${100 * (share || 0)}%`})));

export const USES = {FREE: "free", BUSY: "busy", IDLE: "held but idle", FOREIGN: "foreign", FAULTY: "faulty", OUT: "out of service"};

export function cells(node) {
  if (node.gpus.length === 0) return node.cpus > 0 && meter([node.cpus_allocated / node.cpus]);
  return h("div.cells", node.gpus.map((gpu, index) => {
    const holders = gpu.tenants > 1 ? [format.count(gpu.tenants, "job")] : [gpu.job && `job ${gpu.job}`, gpu.user];
    const notes = [USES[gpu.use], ...holders, gpu.tenants > 0 && `${gpu.share} of it held`, format.percent(gpu.percent)];
    return h("a.cell", {
      class: gpu.use + (gpu.percent !== null && gpu.percent < 50 ? " light" : ""),
      href: gpu.job && gpu.tenants < 2 ? address("jobs", gpu.job) : address("nodes", node.name),
      title: `${node.name} GPU ${index}: ${notes.filter(Boolean).join(", ")}`,
      tabindex: -1,
    });
  }));
}

export function legend(gpus) {
  return h("span.row.legend", Object.entries(USES).map(([use, label]) =>
    h("span", h("span.cell", {class: use}), ` ${format.number(gpus[use.toLowerCase()])} ${label}`)));
}

function jobNote(job) {
  const start = job.expected_start_at ? `starts ${format.fromNow(job.expected_start_at)}; ` : "";
  return job.message === format.words(job.state) || job.message === "running" ? "" : start + job.message;
}

// `heading` can make a column's heading a link. `mark` gives what stands before a job's id, and `more` are further columns.
export function jobTable(jobs, otherwise, {heading = (label) => label, mark = () => null, more = []} = {}) {
  return table([
    [heading("Job", "id"), (job) => [mark(job), link("jobs", job.id)]],
    [heading("Name", "name"), (job) => [link("jobs", job.id, job.name), job.elements > 0 && h("span.faint", ` × ${job.elements}`)]],
    [heading("User", "user"), (job) => job.user],
    [heading("State", "state"), (job) => badge(job.state)],
    ["Replicas", (job) => job.replicas, "number"],
    [heading("GPUs", "gpus"), (job) => job.gpus, "number"],
    ["GPU use", (job) => format.percent(job.gpu_percent), "number"],
    [heading("Run time", "time"), format.runTime, "number"],
    ["Submitted", (job) => format.ago(job.submitted_at), "number"],
    ...more,
    ...(jobs.some(jobNote) ? [["Reason", jobNote, "wide"]] : []),
  ], jobs, otherwise);
}
