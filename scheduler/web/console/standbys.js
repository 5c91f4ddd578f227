// The schedulers of a cluster with standbys, and the way to another one when this page's has gone.

import {pause, session} from "./api.js";
import {h} from "./dom.js";
import * as format from "./format.js";
import {card, table} from "./widgets.js";

export function membersCard({members}) {
  const answer = (isWell, yes, no) => (isWell ? yes : h("span.bad", no));
  return members.length > 0 && card("Schedulers", null, table([
    ["Name", (each) => each.name],
    ["Role", (each) => format.words(each.role)],
    ["Release", (each) => each.version],
    ["In sync", (each) => each.role !== "WITNESS" && answer(each.in_sync, "yes", "no")],
    ["Commits behind", (each) => each.lag, "number"],
    ["etcd", (each) => answer(each.etcd_healthy, "up", "down")],
    ["Trouble", (each) => each.troubles.join(". "), "wide"],
  ], members, "", "short"));
}

const othersOf = (viewer) => (viewer?.members ?? []).filter(({url}) => url && url !== location.origin);

// Each address has a storage of its own, so the sign-in goes along. A fragment is never sent to a server.
const carriedTo = (url) => `${url}/#carry=${encodeURIComponent(JSON.stringify([session.token, session.id, location.hash]))}`;

// For a browser that has yet to be told to trust their certificates.
export function linksToOthers(viewer) {
  return othersOf(viewer).map(({name, url}) => [" ", h("button", {onclick: () => location.assign(carriedTo(url))}, `Go to ${name}`)]);
}

// Goes to another scheduler if that answers while this page's does not.
export async function moveIfGone(viewer, signal) {
  const answers = (url) => fetch(`${url}/leader`, {mode: "no-cors", signal: AbortSignal.any([signal, AbortSignal.timeout(2000)])});
  const others = othersOf(viewer);
  if (others.length === 0) return;
  for (const _ of [1, 2]) {
    if (await answers(location.origin).catch(() => null)) return;
    await pause(500, signal);
  }
  const url = await Promise.any(others.map((each) => answers(each.url).then(() => each.url))).catch(() => null);
  if (url) location.replace(carriedTo(url));
}

// Takes up what `carriedTo` has put into the address.
export function takeCarried() {
  const carried = location.hash.match(/^#carry=(.*)$/)?.[1];
  if (!carried) return;
  try {
    const [token, id, place] = JSON.parse(decodeURIComponent(carried));
    session.begin(String(token), String(id));
    history.replaceState(null, "", String(place).startsWith("#/") ? place : "#/");
  } catch {
    history.replaceState(null, "", "#/");
  }
}
