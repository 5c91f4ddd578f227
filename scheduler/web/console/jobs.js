import {changed} from "./address.js";
import {h} from "./dom.js";
import * as format from "./format.js";
import {jobTable, searchBox, segments, spacer} from "./widgets.js";

const FIRST_ROWS = 100;
const MOST_ROWS = 3200;

const limitOf = (query) => Math.min(Math.max(parseInt(query.rows) || FIRST_ROWS, 1), MOST_ROWS);

function sortingHeading(query) {
  return (label, order) => {
    const isChosen = order === (query.order ?? "state");
    const href = changed({order, reverse: isChosen && !query.reverse && "1"});
    return h("a", {href, title: "Sort the unfinished jobs"}, label, isChosen && (query.reverse ? " ↑" : " ↓"));
  };
}

export const jobsPage = {
  title: () => "Jobs",
  load: ({query}, ask) => ({
    found: ask("SearchJobs", {
      text: query.q, mine: query.whose === "mine", finished: query.show !== "unfinished",
      order: query.order, reverse: Boolean(query.reverse), limit: limitOf(query),
    }),
  }),
  draw: ({found}, {query}) => [
    h("div.row", h("h1", "Jobs"), h("span.faint", `${format.number(found.unfinished)} unfinished`), spacer(),
      segments("show", [["", "All"], ["unfinished", "Unfinished"]]), segments("whose", [["", "Everybody's"], ["mine", "Mine"]]),
      searchBox("q", "Search by name, user, state, node")),
    h("section.card",
      jobTable(found.jobs, query.q ? "No job matches." : ["There are no jobs. Start one with ", h("code", "muster submit"), "."], sortingHeading(query)),
      found.more && h("p.empty", limitOf(query) < MOST_ROWS ? h("a", {href: changed({rows: 2 * limitOf(query)})}, "Show more") : "There are more; narrow the search.")),
  ],
};
