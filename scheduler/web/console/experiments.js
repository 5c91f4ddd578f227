import {experimentActions} from "./actions.js";
import {address} from "./address.js";
import {listAll} from "./api.js";
import {lineChart, parallelCoordinates} from "./charts.js";
import {compareAddress} from "./compare.js";
import {h} from "./dom.js";
import * as format from "./format.js";
import {badge, card, empty, figure, link, meter, spacer, table} from "./widgets.js";

const MOST_CURVES = 30;
const MOST_TRIALS = 500;

const progress = ({counts, max_trials: most}) => meter([(counts.total - counts.unfinished) / most], [counts.unfinished / most, "warn"]);

export const experimentsPage = {
  title: () => "Experiments",
  load: (_, ask) => ({experiments: listAll("ListExperiments", {all_users: true}, "experiments", ask.options)}),
  draw: ({experiments}) => [
    h("h1", "Experiments"),
    h("section.card", table([
      ["Experiment", (each) => link("experiments", each.id)],
      ["Name", (each) => link("experiments", each.id, each.name)],
      ["User", (each) => each.user],
      ["State", (each) => badge(each.state)],
      ["Algorithm", (each) => each.algorithm],
      ["Trials", (each) => `${each.counts.total} of ${each.max_trials}`, "number"],
      ["", progress],
      ["Best", (each) => each.best && `${each.spec.tune.objective} ${format.number(each.best.score)}`],
      ["Submitted", (each) => format.ago(each.submitted_at), "number"],
    ], experiments.toReversed().slice(0, 1000), ["There are no experiments. Start one with ", h("code", "muster tune submit"), "."])),
  ],
};

// The curves of trials that have ended, by job.
const endedCurves = new Map();

async function loadCurve(trial, objective, ask) {
  if (endedCurves.has(trial.job)) return endedCurves.get(trial.job);
  const {metrics} = await ask("GetMetrics", {job: trial.job, names: [objective]}).catch((refusal) => {
    // Its job has been removed.
    if (refusal.code !== "NOT_FOUND") throw refusal;
    return {metrics: []};
  });
  const points = (metrics[0]?.points ?? []).map(({step, value}) => [step, value]);
  if (endedCurves.size > 1000) endedCurves.clear();
  if (trial.ended_at) endedCurves.set(trial.job, points);
  return points;
}

// The best stands out, and the others fade with their rank.
function look(trial, rank, count) {
  const colour = rank === 0 ? "var(--good)" : trial.ended_at ? "var(--accent)" : "var(--warn)";
  return {name: `trial ${trial.trial}`, href: address("jobs", trial.job), colour, opacity: rank === 0 ? 1 : 0.7 - 0.55 * rank / count};
}

function bestSoFar(scored, {objective, maximize}) {
  const points = scored.filter((trial) => trial.ended_at).map((trial) => [trial.trial, trial.score]).sort(([a], [b]) => a - b);
  let best = points[0]?.[1];
  const stairs = points.flatMap(([x, y]) => [[x, best], [x, best = (maximize ? Math.max : Math.min)(best, y)]]);
  const line = {name: "best", points: stairs, colour: "var(--good)"};
  return lineChart(`${objective}, by trial`, [{points, dots: true, opacity: 0.6}, line], {height: 190, named: [line]});
}

function coordinates(scored, search) {
  const varied = search.parameters.filter(({type}) => type !== "constant");
  const axes = varied.map(({name, type, log, values}) => ({name, log, choices: type === "categorical" && values}));
  const rows = scored.slice(0, MOST_TRIALS).map((trial, rank, all) =>
    ({...look(trial, rank, all.length), values: [...varied.map(({name}) => trial.values[name]), trial.score]}));
  return rows.length > 0 && parallelCoordinates([...axes, {name: search.objective}], rows.toReversed());
}

function trialTable(trials, search) {
  const valueOf = (trial, {name, type}) => (type === "float" ? format.number(trial.parameters[name]) : trial.values[name]);
  return [table([
    ["Trial", (trial) => link("jobs", trial.job, trial.trial)],
    ["State", (trial) => badge(trial.state)],
    [search.objective, (trial) => h("b", format.number(trial.score)), "number"],
    ...search.parameters.map((parameter) => [parameter.name, (trial) => valueOf(trial, parameter), "number"]),
    ["Run time", format.runTime, "number"],
    ["Note", (trial) => trial.message, "wide"],
  ], trials.slice(0, MOST_TRIALS), "No trial has been made yet."),
  trials.length > MOST_TRIALS && empty(h("code", "muster tune show --csv"), " has all trials.")];
}

export const experimentPage = {
  title: ({id}) => `Experiment ${id}`,
  async load({id}, ask) {
    const experiment = await ask("GetExperiment", {experiment: id});
    const {objective, maximize} = experiment.spec.tune;
    const loss = ({score}) => (score === null ? Number.MAX_VALUE : maximize ? -score : score);
    const trials = (await listAll("ListTrials", {experiment: id}, "trials", ask.options)).sort((a, b) => loss(a) - loss(b));
    const scored = trials.filter(({score}) => score !== null);
    const curves = Promise.all(scored.slice(0, MOST_CURVES).map(async (trial, rank, all) =>
      ({...look(trial, rank, all.length), points: await loadCurve(trial, objective, ask)})));
    return {experiment, trials, scored, curves};
  },
  draw({experiment, trials, scored, curves}) {
    const {best, counts, spec: {tune: search}} = experiment;
    const orEmpty = (chart) => chart || empty(`No trial has reported ${search.objective} yet.`);
    return [
      h("div.row", h("h1", experiment.name, h("span.faint", ` experiment ${experiment.id}`)), badge(experiment.state),
        h("span.faint", experiment.message), spacer(), experimentActions(experiment)),
      h("div.figures",
        figure(`Best ${search.objective}`, best ? format.number(best.score) : "none yet", best && link("jobs", best.job, `trial ${best.trial}`), best && "good"),
        figure("Trials", `${counts.total} of ${experiment.max_trials}`, `${counts.unfinished} unfinished, ${counts.early_stopped} stopped early, ${counts.failed + counts.metric_missing} failed`),
        figure("Algorithm", experiment.algorithm, `${experiment.parallel} at a time, to ${search.maximize ? "maximize" : "minimize"}`)),
      h("div.columns", card("Best so far", null, orEmpty(bestSoFar(scored, search))),
        card("Learning curves", null, orEmpty(lineChart(`${search.objective} of the best ${curves.length}, by step`, curves.toReversed(), {height: 190, named: curves.slice(0, 1)})))),
      card("Parameters", null, orEmpty(coordinates(scored, search))),
      card("Trials", scored.length > 1 && h("a", {href: compareAddress(scored.slice(0, 8).map(({job}) => job))}, "Compare the best"), trialTable(trials, search)),
    ];
  },
};
