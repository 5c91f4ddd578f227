// A job's log: it follows the end, and has elements only for the lines that are in view.

import {change, changed} from "./address.js";
import {call, pause} from "./api.js";
import {h, update} from "./dom.js";
import * as format from "./format.js";
import {LogLines} from "./log_lines.js";
import {card, searchBox} from "./widgets.js";

const LINE_HEIGHT = 19;
const FIRST_TAIL = 1000;
const LONGEST_TAIL = 100000;

// Of the log that is shown. It outlives the page's reloads.
let log = {};

const tailOf = (query) => Math.min(Math.max(parseInt(query.tail) || FIRST_TAIL, 1), LONGEST_TAIL);
const processesOf = (job) => job.replicas.flatMap(({name, first_rank: first, procs}) =>
  Array.from({length: procs}, (_, local) => [first + local, procs > 1 ? `${name}:${local}` : name]));

function marked(text, needle) {
  const at = needle ? text.toLowerCase().indexOf(needle) : -1;
  return at < 0 ? text : [text.slice(0, at), h("mark", text.slice(at, at + needle.length)), text.slice(at + needle.length)];
}

function drawLines() {
  const box = document.getElementById("log");
  if (!box || !log.lines) return;
  const {finished, unfinished, needle, streams} = log.lines;
  const total = finished.length + unfinished.length;
  const top = log.atEnd ? total * LINE_HEIGHT - box.clientHeight : box.scrollTop;
  const first = Math.max(Math.min(Math.floor(top / LINE_HEIGHT), total) - 20, 0);
  const shown = Array.from({length: Math.min(total - first, 70)}, (_, at) => finished[first + at] ?? unfinished[first + at - finished.length]);
  const nothing = log.problem || (log.reading ? "Reading…" : needle ? "No line matches." : "It has printed nothing.");
  update(box, [
    total > 0 ? h("div", {style: `height: ${total * LINE_HEIGHT}px`}) : h("p.empty", nothing),
    h("div.lines", {style: `top: ${first * LINE_HEIGHT}px`},
      shown.map(({label, text}) => h("div", streams.size > 1 && h("span.faint", `[${label}] `), marked(text, needle))))]);
  if (log.atEnd) box.scrollTop = box.scrollHeight;
  log.scrolledTo = box.scrollTop;
  box.onscroll = () => {
    if (box.scrollTop === log.scrolledTo) return;
    log.atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < LINE_HEIGHT;
    drawLines();
  };
}

async function readOn(own, redraw) {
  const {signal} = own.stopper;
  while (!signal.aborted && !own.complete) {
    try {
      const page = await call("ReadLogs", {...own.request, wait_ms: own.reading ? 0 : 20000}, {signal});
      own.lines.add(page);
      own.request.offsets = Object.fromEntries(page.streams.map(({rank, offset}) => [rank, offset]));
      const caughtUp = own.reading && !page.more;
      Object.assign(own, {complete: page.complete, reading: own.reading && page.more, problem: ""});
      if (caughtUp) redraw();
      if (!page.more || own.lines.needle) drawLines();
      if (!page.more) await pause(100, signal);
    } catch (refusal) {
      if (signal.aborted) return;
      own.problem = refusal.sentence;
      drawLines();
      await pause(1000, signal);
    }
  }
}

// Call it after each drawing of the page. It reads until `signal` is aborted, and later goes on from there.
export function followLog(job, query, redraw, signal) {
  const ranks = /^\d+$/.test(query.rank) ? [Number(query.rank)] : [];
  const share = Math.max(Math.ceil(tailOf(query) / (ranks.length || processesOf(job).length || 1)), 20);
  // A search reads the whole log.
  const request = {job: job.id, attempt: Number(query.attempt ?? job.attempt), ranks, tail: query.find ? null : share};
  const key = JSON.stringify([request, query.find, job.replicas.length]);
  if (key !== log.key) {
    log.stopper?.abort();
    log = {key, request, lines: new LogLines(query.find ?? ""), atEnd: true, reading: true};
  }
  if (!log.stopper || log.stopper.signal.aborted) {
    const stopper = log.stopper = new AbortController();
    signal.addEventListener("abort", () => stopper.abort());
    readOn(log, redraw);
  }
  drawLines();
}

function choice(option, label, query, choices) {
  return choices.length > 2 && h("select", {"aria-label": label, "onchange": (event) => change({[option]: event.target.value})},
    choices.map(([value, text]) => h("option", {value: `${value}`, selected: `${value}` === (query[option] ?? "")}, text)));
}

export function logCard(job, query) {
  const lines = log.request?.job === job.id ? log.lines.finished.length + log.lines.dropped : 0;
  const mayHaveMore = !query.find && lines >= tailOf(query) / processesOf(job).length && tailOf(query) < LONGEST_TAIL;
  return card("Log", [
    h("span.faint", query.find && (log.reading ? "Searching…" : format.count(lines, "matching line"))),
    h("span", mayHaveMore && h("a", {href: changed({tail: 10 * tailOf(query)})}, "Load earlier lines")),
    choice("attempt", "Attempt", query, [["", "Newest attempt"], ...job.attempts.map(({number}) => [number, `Attempt ${number}`])]),
    choice("rank", "Rank", query, [["", "All ranks"], ...processesOf(job).slice(0, 1024).map(([rank, label]) => [rank, `Rank ${rank} (${label})`])]),
    searchBox("find", "Search the whole log"),
  ], h("div.log", {"id": "log", "data-own": true, "tabindex": 0, "role": "log", "aria-live": "off"}));
}
