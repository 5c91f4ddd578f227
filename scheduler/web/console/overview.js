import {address} from "./address.js";
import {lineChart, pointsOf} from "./charts.js";
import {h} from "./dom.js";
import * as format from "./format.js";
import {membersCard} from "./standbys.js";
import {card, cells, empty, figure, jobTable, legend, meter, segments, table} from "./widgets.js";

const SPANS = {"": 3600, "day": 86400, "month": 30 * 86400};

function figures({gpus, nodes, ready_nodes: ready, ...cluster}) {
  const inUse = gpus.busy + gpus.idle;
  return h("div.figures",
    figure("Nodes ready", `${ready} of ${nodes.length}`, ready < nodes.length ? `${nodes.length - ready} out` : "none out", ready < nodes.length && "warn"),
    gpus.total > 0 && figure("GPUs held", `${format.number(inUse)} of ${format.number(gpus.total)}`, `${format.number(gpus.free)} free, ${gpus.idle} held but idle`),
    gpus.percent !== null && figure("GPU use", format.percent(gpus.percent), "mean of all GPUs"),
    figure("CPUs held", format.percent(100 * cluster.cpus_allocated / (cluster.cpus || 1)), `${format.number(cluster.cpus_allocated)} of ${format.number(cluster.cpus)}`),
    figure("Jobs running", format.number(cluster.running_jobs), `${format.number(cluster.waiting_jobs)} waiting`));
}

function concerns(cluster) {
  if (cluster.concerns.length === 0) return empty("Nothing needs attention.");
  return h("ul.concerns", cluster.concerns.map(({urgent, text, node, job}) =>
    h("li", h("b", {class: urgent ? "bad" : "warn", title: urgent ? "urgent" : "notice"}, urgent ? "!" : "•"),
      h("a", {href: job ? address("jobs", job) : address("nodes", node)}, text))),
  cluster.more_concerns > 0 && h("li.faint", `and ${cluster.more_concerns} more`));
}

// Thousands of links take too long to make, so these only show their use.
function denseCells(node) {
  if (node.gpus.length === 0) return cells(node);
  const row = h("div.cells");
  for (const gpu of node.gpus) row.appendChild(document.createElement("i")).className = `cell ${gpu.use}`;
  return row;
}

function gpuMap({nodes}) {
  if (nodes.length === 0) return empty("No node has joined. Add some with ", h("code", "muster node add HOST"), ".");
  const isDense = nodes.length > 48;
  const columns = Math.min(Math.max(4, ...nodes.map((node) => node.gpus.length)), 8);
  return h("div.map", {class: isDense && "dense", style: `--tile: ${columns * (isDense ? 14 : 26)}px`}, nodes.map((node) =>
    h("div.tile", h("a", {href: address("nodes", node.name), class: ["DOWN", "UNREACHABLE"].includes(node.state) && "bad", title: node.reason},
      node.name, node.state !== "READY" && h("span.faint", ` ${format.words(node.state)}`)), isDense ? denseCells(node) : cells(node))));
}

function holders({holders, gpus}) {
  return table([
    ["User", ({user}) => h("a", {href: address("jobs", "", {q: user})}, user)],
    ["GPUs", (holder) => holder.held, "number"],
    ["Idle", (holder) => holder.gpus.idle > 0 && h("span.warn", holder.gpus.idle), "number"],
    ["Use", (holder) => format.percent(holder.gpus.percent), "number"],
    ["Share of the cluster", ({held, gpus: own}) => meter([held * own.busy / own.total / gpus.total], [held * own.idle / own.total / gpus.total, "warn"]), "wide"],
  ], holders, "No job holds a GPU.", "short");
}

function reservations(cluster) {
  const members = ({users, projects}) => [...users, ...projects.map((project) => `project ${project}`)].join(", ");
  return table([
    ["Name", (each) => each.name],
    ["For", (each) => (each.maintenance ? "maintenance" : members(each))],
    ["From", (each) => (each.state === "active" ? h("span.warn", "now") : format.moment(each.start_at))],
    ["To", (each) => format.moment(each.end_at)],
    ["Repeats", (each) => each.repeat_s > 0 && `every ${format.duration(each.repeat_s)}`],
    ["GPUs", (each) => each.gpus, "number"],
    ["Nodes", (each) => each.nodes.join(", "), "wide"],
    ["Note", (each) => each.note, "wide"],
  ], cluster.reservations, "", "short");
}

function utilisation(history, span, cluster) {
  const since = format.seconds() - span;
  const line = (name, key) => ({name, points: pointsOf(history, key, since)});
  const options = {isTime: true, height: 120};
  const main = cluster.gpus.total > 0
    ? lineChart("GPUs", [line("held", "gpus_held_percent"), line("used", "gpu_percent")], {...options, floor: [0, 100], show: format.percent})
    : lineChart("CPUs held", [line("", "cpus")], {...options, floor: [0, cluster.cpus]});
  const waiting = lineChart("Waiting jobs", [{...line("", "waiting_jobs"), colour: "var(--warn)"}], {...options, floor: [0, 4]});
  return main ? h("div.columns", main, waiting) : empty("There are no samples yet.");
}

export const overviewPage = {
  title: () => "Overview",
  load: ({query}, ask) => ({
    cluster: ask("GetOverview"),
    queue: ask("SearchJobs", {limit: 12}),
    history: ask("GetHistory", {span_s: SPANS[query.span] ?? SPANS[""]}),
  }),
  draw: ({cluster, queue, history}, {query}) => [
    figures(cluster),
    h("div.columns", card("Needs attention", null, concerns(cluster)), card("Who holds the GPUs", null, holders(cluster))),
    membersCard(cluster),
    cluster.reservations.length > 0 && card("Reservations", null, reservations(cluster)),
    card("GPU map", legend(cluster.gpus), gpuMap(cluster)),
    card("Utilisation", segments("span", [["", "Hour"], ["day", "Day"], ["month", "30 days"]]), utilisation(history, SPANS[query.span] ?? SPANS[""], cluster)),
    card("Queue", h("a", {href: address("jobs")}, queue.more ? `All ${format.number(queue.unfinished)} jobs` : "All jobs"),
      jobTable(queue.jobs, ["No job runs or waits. Start one with ", h("code", "muster submit"), "."])),
  ],
};
