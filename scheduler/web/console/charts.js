// Charts as SVG. Places across are percentages, so they fit any width while their text keeps its size.

import {h, update} from "./dom.js";
import * as format from "./format.js";

export const COLOURS = ["var(--accent)", "var(--good)", "var(--warn)", "var(--odd)", "var(--bad)", "var(--teal)", "var(--pink)", "var(--faint)"];

function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) [low, high] = [Math.min(low, value), Math.max(high, value)];
  const margin = low === high ? Math.abs(low) / 10 || 1 : 0;
  return [low - margin, high + margin];
}

function roundStep(span, wanted, steps = [1, 2, 5, 10]) {
  const power = 10 ** Math.floor(Math.log10(span / wanted));
  return power * steps.find((step) => step * power >= span / wanted * 0.999);
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.min(Math.floor(high / step + 1e-9) - first + 1, 20);
  return Array.from({length}, (_, at) => (first + at) * step);
}

function timeAxis(low, high) {
  const step = [5, 15, 30, 60, 120, 300, 900, 1800, 3600, 10800, 21600, 86400, 604800].find((each) => each * 4 >= high - low) ?? 2592000;
  const zone = new Date().getTimezoneOffset() * 60;
  const parts = step >= 86400 ? {month: "short", day: "numeric"} : {timeStyle: step < 60 ? "medium" : "short", hourCycle: "h23"};
  return {
    ticks: multiples(step, low - zone, high - zone).map((tick) => tick + zone),
    label: (time) => new Date(time * 1000).toLocaleString([], parts),
  };
}

// A place for paths whose coordinates go from 0 to 1000.
const canvas = (height, ...paths) => h("svg", {viewBox: "0 0 1000 1000", preserveAspectRatio: "none", height, width: "100%", overflow: "visible"}, paths);

// A null leaves a gap, and a lone point is a dot.
function pathData(points) {
  return points.map((point, at) => point ? `${points[at - 1] ? "L" : "M"}${point.map((value) => value.toFixed(1))}h0` : "").join("");
}

function linearScale(values, floor, unit) {
  const [least, most] = extent([...values, ...floor]);
  const step = roundStep((most - least) / unit, 4, [1, 2, 2.5, 5, 10]) * unit;
  const [bottom, top] = [floor.length ? 0 : Math.floor(least / step) * step, Math.ceil(most / step) * step];
  return {down: (y) => (top - y) / (top - bottom), ticks: multiples(step, bottom, top)};
}

function logScale(values) {
  const [bottom, top] = extent(values.map(Math.log10));
  const powers = multiples(Math.ceil((top - bottom) / 5), Math.floor(bottom), top).map((power) => 10 ** power);
  const round = top - bottom > 2 ? powers : top - bottom > 0.7 ? powers.flatMap((power) => [power, 2 * power, 5 * power])
    : multiples(roundStep(10 ** top - 10 ** bottom, 4), 10 ** bottom, 10 ** top);
  const down = (y) => (top - Math.log10(y)) / (top - bottom);
  return {down, ticks: round.filter((y) => down(y) >= -1e-9 && down(y) <= 1 + 1e-9)};
}

function nearest(points, x) {
  const known = points.filter(([, y]) => y !== null);
  return known.reduce((best, point) => (Math.abs(point[0] - x) <= Math.abs(best[0] - x) ? point : best), known[0]);
}

// Where a drag across a chart began, as a share of its width.
let dragStart = null;

// Each line is {name, points: [[x, y or null]], colour, dots, opacity, href, isBackdrop}. A backdrop has no say in
// the scale. Each of `marks` is {x, label, colour}. With `onzoom`, a drag calls that with the x of its ends.
export function lineChart(title, lines, options = {}) {
  const {height = 110, show = format.number, showX, isTime = false, isLog = false, floor = [], span = [], unit = 1, named = lines, marks = [], onzoom} = options;
  const isDrawn = (y) => y !== null && (!isLog || y > 0);
  const known = lines.flatMap((line) => (line.isBackdrop ? [] : line.points)).filter(([, y]) => isDrawn(y));
  if (known.length === 0) return null;
  const [left, right] = extent([...known.map(([x]) => x), ...span]);
  const {down, ticks} = isLog ? logScale(known.map(([, y]) => y)) : linearScale(known.map(([, y]) => y), floor, unit);
  const across = (x) => (x - left) / (right - left);
  const step = Math.max(roundStep(right - left, 4), known.every(([x]) => Number.isInteger(x)) ? 1 : 0);
  const axis = isTime ? timeAxis(left, right) : {ticks: multiples(step, left, right), label: options.label ?? format.number};
  const colourOf = (line) => line.colour ?? COLOURS[lines.indexOf(line) % COLOURS.length];
  const caption = (x) => {
    const points = named.map((line) => nearest(line.points, x));
    return [h("span", options.heading ?? title, " "), ...named.map((line, at) => points[at]
      && h("span", line.name && [h("span", {style: `color: ${colourOf(line)}`}, " ●\u00a0"), `${line.name}\u00a0`], h("b", show(points[at][1])), " ")),
    showX && h("span", `at ${showX(nearest(points.filter(Boolean), x)[0])}`)];
  };
  const shareOf = ({clientX, currentTarget}) => {
    const box = currentTarget.getBoundingClientRect();
    return Math.min(Math.max((clientX - box.left) / box.width, 0), 1);
  };
  const xAt = (share) => left + (right - left) * share;
  const point = ({currentTarget: chart}, share, from = share) => {
    update(chart.previousSibling, [...h("div", caption(xAt(share ?? 1))).childNodes]);
    chart.querySelector(".cursor").style.cssText = share === null ? "" : `x: ${100 * Math.min(from, share)}%; width: max(1px, ${100 * Math.abs(share - from)}%)`;
  };
  const handlers = {
    onpointermove: (event) => point(event, shareOf(event), (event.buttons && dragStart) || undefined),
    onpointerleave: (event) => point(event, null),
    onpointerdown: onzoom && ((event) => {
      dragStart = shareOf(event) || Number.MIN_VALUE;
      event.currentTarget.setPointerCapture(event.pointerId);
    }),
    onpointerup: onzoom && ((event) => {
      const ends = [dragStart ?? shareOf(event), shareOf(event)].sort((a, b) => a - b);
      dragStart = null;
      if (ends[1] - ends[0] > 0.02) onzoom(...ends.map(xAt));
    }),
  };
  const paths = lines.map((line) => {
    const points = line.points.map(([x, y]) => (isDrawn(y) ? [1000 * across(x), 1000 * Math.min(Math.max(down(y), 0), 1)] : null));
    const hasDots = line.dots || points.filter(Boolean).length === 1;
    const style = `stroke: ${colourOf(line)}${hasDots ? "; stroke-width: 7" : ""}`;
    const path = h("path", {d: pathData(hasDots ? points.flatMap((each) => [each, null]) : points), style, opacity: line.opacity});
    return line.href ? h("svg:a", {href: line.href, tabindex: -1}, h("title", line.name), path) : path;
  });
  const style = "width: calc(100% - 66px); margin: 10px 0 22px 56px";
  return h("figure", h("figcaption", caption(right)),
    h("svg.chart", {height, style, "role": "img", "aria-label": title, ...handlers},
      ticks.map((y) => [
        h("line", {x1: 0, x2: "100%", y1: height * down(y), y2: height * down(y)}),
        h("text", {"x": -6, "y": height * down(y) + 4, "text-anchor": "end"}, show(y))]),
      axis.ticks.map((x) => h("text", {"x": `${100 * across(x)}%`, "y": height + 16, "text-anchor": "middle"}, axis.label(x))),
      h("rect.cursor", {height}),
      marks.filter(({x}) => x >= left && x <= right).map(({x, label, colour}) =>
        h("line.mark", {x1: `${100 * across(x)}%`, x2: `${100 * across(x)}%`, y1: 0, y2: height, style: `stroke: ${colour}`}, h("title", label))),
      canvas(height, paths)));
}

// One value of a series from GetHistory, with gaps where the scheduler took no samples.
export function pointsOf(series, key, since = 0) {
  const samples = series.samples.filter((sample) => sample.time_s >= since);
  return samples.flatMap((sample, at) => {
    const isApart = at > 0 && sample.time_s - samples[at - 1].time_s > Math.max(3 * series.period_s, 30);
    return [...(isApart ? [[sample.time_s, null]] : []), [sample.time_s, sample[key]]];
  });
}

// Each axis is {name, log, choices}, and each row {values, colour, opacity, href, name}.
export function parallelCoordinates(axes, rows) {
  const height = 220;
  const scales = axes.map((axis, at) => {
    if (axis.choices) {
      const down = (value) => 1 - (axis.choices.indexOf(value) + 0.5) / axis.choices.length;
      return {down, ticks: axis.choices.filter((_, index) => index % Math.ceil(axis.choices.length / 10) === 0), label: (text) => text.slice(0, 16)};
    }
    const [warp, unwarp] = axis.log ? [Math.log, Math.exp] : [Number, Number];
    const [low, high] = extent(rows.map((row) => warp(row.values[at])));
    return {down: (value) => (high - warp(value)) / (high - low), ticks: [low, (low + high) / 2, high].map(unwarp), label: format.number};
  });
  const across = (at) => (at + 0.3) / (axes.length - 0.4);
  const paths = rows.map((row) => {
    const d = pathData(row.values.map((value, at) => [1000 * across(at), 1000 * scales[at].down(value)]));
    return h("svg:a", {href: row.href, tabindex: -1}, h("title", row.name), h("path", {d, style: `stroke: ${row.colour}`, opacity: row.opacity}));
  });
  return h("svg.chart", {height, "style": "margin: 26px 0 10px", "role": "img", "aria-label": "Parallel coordinates"}, canvas(height, paths),
    axes.map((axis, at) => {
      const x = `${100 * across(at)}%`;
      return [
        h("line.axis", {x1: x, x2: x, y1: 0, y2: height}),
        h("text.over", {x, "y": -14, "text-anchor": "middle", "font-weight": 600}, axis.name),
        scales[at].ticks.map((tick) => h("text.over", {x, dx: 5, y: height * scales[at].down(tick) + 4}, scales[at].label(tick)))];
    }));
}
