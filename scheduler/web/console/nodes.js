import {nodeActions} from "./actions.js";
import {h} from "./dom.js";
import * as format from "./format.js";
import {badge, callout, card, cells, facts, jobTable, legend, link, meter, searchBox, segments, spacer, table} from "./widgets.js";

function matches(node, text = "") {
  const gpus = node.gpus.map((gpu) => `${gpu.use} ${gpu.user}`).join(" ");
  const about = `${node.name} ${node.state} ${node.reason} ${node.model} ${gpus}`.toLowerCase();
  return text.toLowerCase().split(" ").every((word) => about.includes(word));
}

function meanUse({gpus}) {
  const read = gpus.filter((gpu) => gpu.percent !== null);
  return read.length > 0 && format.percent(read.reduce((sum, gpu) => sum + gpu.percent, 0) / read.length);
}

const PAGE_NODES = 100;

function pageOf(nodes, {q, page}) {
  const pages = Math.ceil(nodes.length / PAGE_NODES);
  const first = (number) => number * PAGE_NODES;
  const number = Math.min(Math.max(parseInt(page) || 0, 0), pages - 1);
  const choices = Array.from({length: pages}, (_, at) => [at ? `${at}` : "", nodes[first(at)].name]);
  return h("section.card", pages > 1 && h("div.row", h("span.faint", "From"), segments("page", choices)), table([
    ["Node", (node) => link("nodes", node.name)],
    ["State", (node) => badge(node.state)],
    ["GPUs", (node) => node.gpus.length > 0 && cells(node)],
    ["Use", meanUse, "number"],
    ["Model", (node) => node.model],
    ["CPUs held", (node) => `${node.cpus_allocated} / ${node.cpus}`, "number"],
    ["Jobs", (node) => node.jobs, "number"],
    ["Users", (node) => [...new Set(node.gpus.map((gpu) => gpu.user).filter(Boolean))].join(", ")],
    ["Note", (node) => node.reason, "wide"],
  ], nodes.slice(first(number), first(number + 1)),
  q ? "No node matches." : ["No node has joined. Add some with ", h("code", "muster node add HOST"), "."]));
}

export const nodesPage = {
  title: () => "Nodes",
  load: (_, ask) => ({cluster: ask("GetOverview")}),
  draw: ({cluster}, {query}) => [
    h("div.row", h("h1", "Nodes"), h("span.faint", `${cluster.ready_nodes} of ${cluster.nodes.length} ready`), spacer(),
      legend(cluster.gpus), searchBox("q", "Search by name, state, model, user")),
    pageOf(cluster.nodes.filter((node) => matches(node, query.q)), query),
  ],
};

function gpuTable(node) {
  const read = (key, show) => (gpu) => (gpu.reading?.[key] ?? null) !== null && show(gpu.reading[key], gpu);
  return table([
    ["GPU", (gpu) => gpu.index],
    ["Model", (gpu) => gpu.model],
    ["State", (gpu) => badge(gpu.state)],
    ["Job", (gpu) => (gpu.tenants.length > 0 ? gpu.tenants.map((each) => h("div", link("jobs", each.job), ` (${each.share})`)) : link("jobs", gpu.job))],
    ["User", (gpu) => (gpu.tenants.length > 0 ? gpu.tenants.map((each) => h("div", each.user)) : gpu.user)],
    ["Use", read("utilization_percent", format.percent), "number"],
    ["", read("utilization_percent", (value) => meter([value / 100]))],
    ["Memory", read("memory_used_mib", (used, gpu) => `${format.mebibytes(used)} of ${format.mebibytes(gpu.memory_mib)}`), "number"],
    ["Heat", read("temperature_c", (value) => `${value} °C`), "number"],
    ["Power", read("power_w", (value) => `${value} W`), "number"],
    ["Clock", read("clock_mhz", (value, {reading}) => `${value} MHz${reading.throttled_by && `, held by ${reading.throttled_by}`}`), "number"],
    ["Note", (gpu) => gpu.reason, "wide"],
  ], node.gpus, "It has no GPUs.");
}

export const nodePage = {
  title: ({id}) => id,
  load: ({id}, ask) => ({cluster: ask("GetOverview", {node: id}), found: ask("SearchJobs", {text: id, finished: true, limit: 30})}),
  draw: ({cluster: {node}, found}, {id}, viewer) => !node ? callout("bad", "Not found", h("p", `There is no node ${id}.`)) : [
    h("div.row", h("h1", node.name), badge(node.state), spacer(), nodeActions(node, viewer)),
    node.reason && callout("warn", "It takes no new jobs", h("p", format.sentence(node.reason))),
    card("GPUs", null, gpuTable(node)),
    card("Details", null, facts([
      ["Address", `${node.address} on ${node.interface}`],
      ["CPUs held", `${node.cpus_allocated} of ${node.cpus}`],
      ["Memory reserved", `${format.mebibytes(node.memory_allocated_mib)} of ${format.mebibytes(node.memory_mib)}`],
      ["Labels", Object.entries(node.labels).map(([key, value]) => (value ? `${key}=${value}` : key)).join(", ")],
      ["Limits that it enforces", node.limits.join(", ") || "none"],
      ["Driver", node.gpus[0]?.driver],
      ["Agent", node.version],
      ...node.warnings.map((warning) => ["Warning", warning]),
    ])),
    node.faults.length > 0 && card(node.suspect ? "Faults, for which it is used last" : "Faults", null, table([
      ["Time", (fault) => format.moment(fault.time)],
      ["What", (fault) => fault.message, "wrap"],
    ], node.faults.toReversed(), "", "short")),
    card("Its jobs", null, jobTable(found.jobs, "No job has run here lately.")),
  ],
};
