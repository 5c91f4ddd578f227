// Loads the page that the address names, draws it, and does so again whenever there is news.
//
// A page has `title`, `load`, which gives an object of promises, `draw`, and perhaps `follow`.

import {here} from "./address.js";
import {call, pause, Refusal, session} from "./api.js";
import {auditPage} from "./audit.js";
import {comparePage} from "./compare.js";
import {h, update} from "./dom.js";
import {experimentPage, experimentsPage} from "./experiments.js";
import {applyTheme, header, onKey, signInForm} from "./frame.js";
import {jobPage} from "./job.js";
import {jobsPage} from "./jobs.js";
import {nodePage, nodesPage} from "./nodes.js";
import {overviewPage} from "./overview.js";
import {linksToOthers, moveIfGone, takeCarried} from "./standbys.js";
import {usagePage} from "./usage.js";
import {callout, empty} from "./widgets.js";

// Of each section: its list, and one of its members.
const PAGES = new Map([
  ["", [overviewPage]], ["jobs", [jobsPage, jobPage]], ["nodes", [nodesPage, nodePage]],
  ["experiments", [experimentsPage, experimentPage]], ["usage", [usagePage]], ["audit", [auditPage]], ["compare", [comparePage]],
]);
// Readings change without an event.
const LONGEST_WAIT_MS = 3000;

const root = document.getElementById("app");
let stopper = new AbortController();
let viewer = null;
// What is on the screen.
let shown = {};

function draw(signal) {
  const start = performance.now();
  const {page, place, data, problem, lostSince} = shown;
  const body = problem ? callout("bad", problem.code === "DENIED" ? "Not allowed" : "This cannot be shown", h("p", problem.sentence))
    : data ? page.draw(data, place, viewer) : empty(lostSince ? "" : "Loading…");
  update(root, [
    header(place.section === "compare" ? "jobs" : place.section, viewer, signOut),
    h("div", {role: "alert", class: lostSince && "banner"}, lostSince && [`The scheduler has not answered since ${lostSince.toLocaleTimeString()}. Jobs run on, and this page will recover by itself.`, linksToOthers(viewer)]),
    h("main", {id: `page ${place.section}/${place.id}`, class: lostSince && "stale"}, body),
  ]);
  if (data && !problem) page.follow?.(data, place, () => signal.aborted || draw(signal), signal);
  document.title = `${page?.title(place) ?? "Not found"} · Muster`;
  performance.clearMeasures("draw");
  performance.measure("draw", {start});
}

async function load(page, place, signal) {
  if (!page) throw new Refusal({code: "NOT_FOUND", message: "there is no such page"});
  const ask = Object.assign((method, request) => call(method, request, {signal}), {options: {signal}});
  const promises = Object.entries(await page.load(place, ask, viewer));
  return Object.fromEntries(await Promise.all(promises.map(async ([name, promise]) => [name, await promise])));
}

async function keepFresh(place, signal) {
  const page = PAGES.get(place.section)?.[place.id ? 1 : 0];
  const isSame = shown.page === page && shown.place?.id === place.id;
  shown = {...(isSame && shown), page, place};
  if (!isSame) {
    draw(signal);
    scrollTo(0, 0);
  }
  while (!signal.aborted) {
    const start = performance.now();
    // A host that has died refuses nothing, so a call would fail only after its whole patience.
    const doubt = setTimeout(() => moveIfGone(viewer, signal), LONGEST_WAIT_MS + 1500);
    try {
      viewer = await call("GetCluster", {}, {signal});
      const data = await load(page, place, signal);
      if (signal.aborted) return;
      shown = {page, place, data};
      draw(signal);
      // However busy the cluster, the page spends most of its time at rest.
      await pause(Math.max(300, 4 * (performance.now() - start)), signal);
      await call("Watch", {after: viewer.last_event, wait_ms: LONGEST_WAIT_MS}, {signal});
    } catch (problem) {
      if (signal.aborted) return;
      if (!(problem instanceof Refusal)) throw problem;
      if (problem.code === "UNAUTHENTICATED") return askToSignIn(`${problem.message}.`);
      shown = problem.code === "UNAVAILABLE" ? {lostSince: new Date(), ...shown} : {page, place, problem};
      draw(signal);
      if (shown.lostSince) await moveIfGone(viewer, signal);
      await pause(shown.problem ? LONGEST_WAIT_MS : 1000, signal);
    } finally {
      clearTimeout(doubt);
    }
  }
}

function askToSignIn(problem) {
  stopper.abort();
  [viewer, shown] = [null, {}];
  document.title = "Sign in · Muster";
  update(root, signInForm(problem && `Not signed in: ${problem}`, (token) => signIn(token)));
}

async function signIn(secret) {
  try {
    const isCode = secret.startsWith("msc_");
    const answer = await call(isCode ? "RedeemSignIn" : "GetCluster", {}, {token: secret});
    if (isCode) session.begin(answer.token, answer.id);
    else session.begin(secret);
    start();
  } catch (refusal) {
    askToSignIn(`${refusal.message}.`);
  }
}

async function signOut() {
  stopper.abort();
  await session.end();
  askToSignIn();
}

function start() {
  stopper.abort();
  stopper = new AbortController();
  takeCarried();
  const code = location.hash.match(/^#code=(\w+)$/)?.[1];
  if (code) {
    history.replaceState(null, "", "#/");
    signIn(code);
  } else if (!session.token) {
    askToSignIn();
  } else {
    keepFresh(here(), stopper.signal);
  }
}

addEventListener("hashchange", start);
addEventListener("stale", start);
addEventListener("keydown", onKey);
// A browser has only six connections to a host, which tabs in the background must not hold.
document.addEventListener("visibilitychange", () => (document.hidden ? stopper.abort() : shown.place && start()));
applyTheme();
start();
