import {changed} from "./address.js";
import {h} from "./dom.js";
import * as format from "./format.js";
import {card, searchBox, spacer, table} from "./widgets.js";

export const auditPage = {
  title: () => "Audit log",
  load: ({query}, ask) => ({log: ask("ListAudit", {user: query.user ?? "", page_token: query.page ?? "", page_size: 200})}),
  draw: ({log}, {query}) => [
    h("div.row", h("h1", "Audit log"), spacer(), searchBox("user", "User")),
    card("Newest first",
      h("span.row", query.page && h("a", {href: changed({page: ""})}, "Newest"),
        log.next_page_token && h("a", {href: changed({page: log.next_page_token})}, "Older")),
      table([
        ["Time", (entry) => format.moment(entry.time)],
        ["User", (entry) => entry.user || h("span.faint", "Muster")],
        ["Via", (entry) => entry.via],
        ["Action", (entry) => entry.action],
        ["Subject", (entry) => entry.subject],
        ["Owner", (entry) => entry.owner],
        ["Detail", (entry) => entry.detail, "wide"],
      ], log.entries, "There are no such entries.")),
  ],
};
