// The metrics of one job or of several: charts with their controls, and a table of those with a single value.

import {change, changed} from "./address.js";
import {COLOURS, lineChart} from "./charts.js";
import {h} from "./dom.js";
import * as format from "./format.js";
import {card, empty, facts, searchBox, segments, table} from "./widgets.js";

const MOST_CHARTS = 24;
// The program's counters are the charts' axes.
const COUNTER = /^(train\/|trainer\/)?(global_)?(step|epoch)$/;

export const colourAt = (at) => COLOURS[at % COLOURS.length];

const passes = (name, query) => name.toLowerCase().includes((query.metric ?? "").toLowerCase());

// Of the metrics of `jobs` that pass the filter, the names of those with a curve and of those with a single value.
function sortOut(jobs, query) {
  const all = jobs.flatMap((job) => job.metrics).filter(({name}) => passes(name, query) && (query.metric || !COUNTER.test(name)));
  const curves = new Set(all.filter(({count}) => count > 1).map(({name}) => name));
  return {curves: [...curves], singles: [...new Set(all.map(({name}) => name))].filter((name) => !curves.has(name))};
}

// The points of jobs that have ended, by job, end and names.
const ended = new Map();

// For each of `jobs`, its metrics that have a chart, with their points.
export function loadCurves(jobs, query, ask) {
  const names = sortOut(jobs, query).curves.slice(0, MOST_CHARTS);
  if (ended.size > 100) ended.clear();
  return Promise.all(jobs.map(async (job) => {
    if (names.length === 0 || job.metrics.length === 0) return [];
    const key = JSON.stringify([job.id, job.ended_at, job.metrics.map(({count}) => count), names]);
    const metrics = ended.get(key) ?? (await ask("GetMetrics", {job: job.id, names})).metrics;
    if (job.ended_at) ended.set(key, metrics);
    return metrics;
  }));
}

// An exponential moving average, corrected so that its start is not drawn towards 0. It spans at most a tenth of
// the points, since it would only lag behind a short series.
function smoothed(points, wanted) {
  const weight = Math.max(Math.min(wanted, 1 - 10 / points.length), 0);
  let [sum, total] = [0, 0];
  return points.map(([x, y]) => {
    if (y === null) return [x, null];
    [sum, total] = [weight * sum + y, weight * total + 1];
    return [x, sum / total];
  });
}

// `series` are {job, metric}. They share the chosen axis if they all have it, and else one that they all have.
function axisFor(series, chosen) {
  const metrics = series.map(({metric}) => metric);
  const counted = (word, of) => ({of, showX: (x) => `${word} ${format.number(x)}`});
  if (chosen === "clock") return {of: ({time}) => format.seconds(time), isTime: true, showX: (x) => format.moment(1000 * x)};
  if (chosen === "time") {
    const label = (x) => (x < 60 ? `${format.number(x)}s` : format.duration(x));
    return {of: ({time}, metric) => format.seconds(time) - format.seconds(metric.points[0].time), label, showX: label};
  }
  const haveEpochs = metrics.every(({points}) => points.every(({epoch}) => epoch !== null));
  const isShared = metrics.every(({axis}) => axis === metrics[0].axis);
  if (haveEpochs && (chosen === "epoch" || !isShared)) return counted("epoch", ({epoch}) => epoch);
  return isShared ? counted(metrics[0].axis, ({step}) => step) : counted("report", ({report}) => report);
}

function metricChart(name, series, query, isOfSeveral) {
  const axis = axisFor(series, query.x);
  const weight = Math.min(Math.max(Number(query.smooth) || 0, 0), 0.99);
  const [from, to] = query.zoomed === name ? [Number(query.from), Number(query.to)] : [-Infinity, Infinity];
  const zoomed = (points) => points.filter(([x]) => x >= from && x <= to);
  const raw = series.map(({job, metric, colour}) =>
    ({name: isOfSeveral && `#${job.id}`, colour, points: metric.points.map((point) => [axis.of(point, metric), point.value])}));
  const named = raw.map((line) => ({...line, points: zoomed(line.points)}));
  const lines = weight === 0 ? named : [
    ...named.map((line) => ({...line, opacity: 0.2, isBackdrop: true})),
    ...raw.map((line) => ({...line, points: zoomed(smoothed(line.points, weight))}))];
  const marks = series.flatMap(({job, metric, colour}) => metric.points
    .filter((point, at) => at > 0 && point.attempt !== metric.points[at - 1].attempt)
    .map((point) => ({x: axis.of(point, metric), colour, label: `Job ${job.id} restarted: attempt ${point.attempt}`})));
  const isLarge = query.zoomed === name || query.large === name;
  const heading = h("a", {href: changed({large: !isLarge && name, zoomed: "", from: "", to: ""}), title: isLarge ? "Back to the overview" : "Enlarge; drag across the chart to zoom"}, name, isLarge && " ×");
  const onzoom = (first, last) => location.assign(changed({zoomed: name, from: `${first}`, to: `${last}`}));
  const chart = lineChart(name, lines, {...axis, heading, named, marks, onzoom, isLog: query.y === "log", height: isLarge ? 380 : 170});
  return h("div", {class: isLarge && "large"}, chart ?? h("figure", h("figcaption", heading), empty(query.y === "log" ? "It has no positive value." : "It has no finite value here.")));
}

function controls(query) {
  const slider = h("input", {type: "range", min: 0, max: 0.99, step: 0.01, value: query.smooth ?? 0, oninput: (event) => change({smooth: event.target.value})});
  return [h("label.row.faint", "Smoothing", slider),
    segments("x", [["", "Step"], ["epoch", "Epoch"], ["time", "Time"], ["clock", "Clock"]]),
    segments("y", [["", "Linear"], ["log", "Log"]]), searchBox("metric", "Filter metrics")];
}

export function latestOf(job, name) {
  const metric = job?.metrics.find((each) => each.name === name);
  return metric ? format.number(metric.latest) || "not finite" : "";
}

function singleValues(jobs, names) {
  if (jobs.length === 1) return h("div.singles", names.map((name) => facts([[name, h("b", latestOf(jobs[0], name))]])));
  return table([["Single values", (name) => name], ...jobs.map((job) => [`job ${job.id}`, (name) => latestOf(job, name), "number"])], names);
}

// `curves` is what loadCurves has given for `jobs`.
export function metricsCard(jobs, curves, query) {
  if (jobs.every((job) => job.metrics.length === 0)) {
    return card("Metrics", null, empty("None has been reported. A job's first rank reports by printing ", h("code", "name=value"), ", or through TensorBoard's writer."));
  }
  const names = sortOut(jobs, query);
  const charts = names.curves.slice(0, MOST_CHARTS).map((name) => {
    const series = jobs.map((job, at) => ({job, colour: colourAt(at), metric: curves[at].find((each) => each.name === name)})).filter(({metric}) => metric);
    return series.length > 0 && metricChart(name, series, query, jobs.length > 1);
  });
  return card("Metrics", controls(query),
    jobs.map((job) => job.metrics_damage && h("p.warn", format.sentence(job.metrics_damage))),
    h("div.charts.roomy", charts),
    names.curves.length > MOST_CHARTS && empty(`${names.curves.length - MOST_CHARTS} more have no chart here; filter them by name.`),
    names.singles.length > 0 && singleValues(jobs, names.singles),
    names.curves.length + names.singles.length === 0 && query.metric && empty("No metric matches."));
}
