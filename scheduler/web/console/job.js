import {jobActions, mayEnter, toast} from "./actions.js";
import {address, changed} from "./address.js";
import {call, decode} from "./api.js";
import {lineChart, pointsOf} from "./charts.js";
import {compareAddress} from "./compare.js";
import {h} from "./dom.js";
import * as format from "./format.js";
import {followLog, logCard} from "./log_view.js";
import {loadCurves, metricsCard} from "./metrics.js";
import {badge, callout, card, empty, facts, link, spacer, table} from "./widgets.js";

// A browser keeps a download in memory until it is whole.
const LARGEST_DOWNLOAD = 2 ** 30;

function whyItWaits(job, explanation) {
  const start = explanation.expected_start_at
    ? `It should start ${format.fromNow(explanation.expected_start_at)}, if all jobs run as long as expected.`
    : explanation.start_note && `When it will start is not known: ${explanation.start_note}.`;
  return callout("warn", `Waiting: ${format.words(job.reason) || "queued"}`, h("p", format.sentence(job.message), " ", start), facts([
    ["In its way", explanation.blockers.length > 0 && explanation.blockers.map((other) =>
      h("div", link("jobs", other.job, `job ${other.job}`), ` of ${other.user}, ${format.count(other.gpus, "GPU")}: ${other.why}`))],
    ["The nodes now", explanation.nodes.length > 0 && explanation.nodes.map((nodes) =>
      h("div", `${format.count(nodes.count, "node")}: ${nodes.text} `, h("span.faint", nodes.names)))],
    ["Sooner", explanation.suggestions.length > 0 && explanation.suggestions.map((other) =>
      h("div", `${other.text} `, h("code", other.options.join(" "))))],
  ]));
}

function whyItFailed({state, failure}) {
  const output = failure.traceback || failure.log_tail;
  const title = state === "FAILED" ? "Failed" : `Attempt ${failure.attempt} failed`;
  return callout(state === "FAILED" ? "bad" : "warn", `${title}: ${format.words(failure.reason)}`,
    h("p", format.sentence(failure.message), " ", failure.rank !== null && h("a", {href: changed({attempt: `${failure.attempt}`, rank: `${failure.rank}`})}, "Show its log")),
    output && (state === "FAILED" ? h("pre", output) : h("details", h("summary", "Its last output"), h("pre", output))),
    facts([["At fault", failure.fault !== "UNKNOWN" && (failure.fault === "GPU" ? "GPU" : format.words(failure.fault))],
      ["Peers", failure.followers], ["Done", failure.action], ["Try", failure.advice]]));
}

function timeline(job) {
  const phases = {SUBMITTED: ["waiting", "warn"], PLACED: ["starting", "faint"], STARTED: ["running", "live"], STOPPING: ["stopping", "bad"], RESTARTING: ["waiting", "warn"], ENDED: []};
  const turns = job.events.filter((event) => event.kind in phases);
  const spans = turns.map((event, at) => {
    const [name, tone] = phases[event.kind];
    const length = format.seconds(turns[at + 1]?.time) - format.seconds(event.time);
    const label = `${name} ${format.duration(length)}`;
    return name && h("span", {class: tone, title: label, style: `flex: ${Math.ceil(1000 * length)} 1 0`}, label);
  });
  return [h("div.timeline", spans), table([
    ["Time", (event) => format.moment(event.time)],
    ["Event", (event) => format.words(event.kind)],
    ["Detail", (event) => event.message, "wrap"],
  ], job.events.toReversed(), "Nothing has happened yet.", "short")];
}

function details(job) {
  const {spec, array} = job;
  const {git, image_digest: digest, packages = {}, rerun_of: original} = job.provenance ?? {};
  const versions = Object.entries(packages).sort().map((each) => each.join(" "));
  const quote = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const needs = (role) => [role.gpus > 0 && format.count(role.gpu_share || role.gpus, "GPU"), role.cpus > 0 && format.count(role.cpus, "CPU"),
    role.memory_mib > 0 && format.mebibytes(role.memory_mib), role.image].filter(Boolean).join(", ");
  return facts([
    ["User", job.user],
    ["Project", spec.project],
    ["Queue", spec.queue + (spec.priority ? `, priority ${spec.priority}` : "") + (spec.preemptible ? ", preemptible" : "")],
    ["Run time", job.started_at && format.runTime(job) + (spec.time_limit_s ? ` of at most ${format.duration(spec.time_limit_s)}` : "")],
    ["Goodput", job.started_at && ["running", "starting", "hung", "lost"].filter((part) => part === "running" || job.goodput[`${part}_s`] >= 1)
      .map((part) => `${format.duration(job.goodput[`${part}_s`])} ${part}`).join(", ")],
    ["Advice", job.save_advice && `Save about every ${format.duration(Math.ceil(job.save_advice.interval_s))}: a checkpoint takes `
      + `${job.save_advice.save_s.toFixed(1)}s, and a job on this many nodes meets a fault every ${format.duration(job.save_advice.fault_every_s)}.`],
    ["Spares", spec.spares > 0 && [`${job.spares.length} of ${spec.spares}`, ...job.spares.map((spare) => h("div",
      link("nodes", spare.node), spare.prepared ? ", prepared" : ", not prepared",
      spare.borrowers.length > 0 && `, lent to job ${spare.borrowers.join(" and ")}`, spare.error && `: ${spare.error}`))]],
    ["Attempt", job.attempt > 0 && job.attempt],
    ["Exit code", job.exit_code],
    ["Array", job.array_id && link("jobs", job.array_id)],
    ["Elements", array && h("a", {href: address("jobs", "", {q: `${job.id}_`})},
      ["waiting", "running", "succeeded", "failed", "cancelled"].filter((key) => array[key]).map((key) => `${array[key]} ${key}`).join(", "))],
    ["Experiment", spec.trial && [link("experiments", `${spec.trial.experiment}`), `, trial ${spec.trial.number}`]],
    ...spec.roles.map((role) => [`${role.replicas} × ${role.name}`, [h("div", needs(role)), h("code", role.command.map(quote).join(" "))]]),
    ["Directory", spec.roles[0].chdir && h("code", spec.roles[0].chdir)],
    ["Commit", git && [h("code", git.commit.slice(0, 12)), git.branch && ` on ${git.branch}`, git.dirty && ", with changes"]],
    ["Image", digest && h("code", digest)],
    ["Packages", versions.length > 0 && h("details", h("summary", format.count(versions.length, "package")), h("pre.short", versions.join("\n")))],
    ["Rerun of", original && [link("jobs", original, `job ${original}`), "; ", h("a", {href: compareAddress([original, job.id])}, "compare")]],
  ]);
}

function recoveries(job) {
  const show = (seconds) => (seconds < 60 ? `${seconds.toFixed(2)}s` : format.duration(seconds));
  const part = (title, key) => [title, (recovery) => (Number.isFinite(recovery[key]) ? show(recovery[key]) : ""), "number"];
  return table([
    ["To attempt", (recovery) => recovery.attempt],
    part("Noticing", "noticing_s"),
    part("Stopping", "stopping_s"),
    part("Placing", "placing_s"),
    part("Preparing", "preparing_s"),
    part("Loading", "loading_s"),
    part("First step", "first_step_s"),
  ], job.recoveries.toReversed(), "", "short");
}

function replicas(job) {
  return table([
    ["Replica", (replica) => replica.name],
    ["State", (replica) => badge(replica.state)],
    ["Node", (replica) => link("nodes", replica.node)],
    ["Ranks", ({first_rank: first, procs}) => (procs > 1 ? `${first}–${first + procs - 1}` : first)],
    ["GPUs", (replica) => replica.gpu_indices.join(", ")],
    ["CPU time", ({usage}) => usage && format.duration(usage.cpu_ms / 1000), "number"],
    ["Peak memory", ({usage}) => usage && format.mebibytes(usage.peak_memory_mib), "number"],
    ["Exit", (replica) => replica.processes.map((process) => process.exit_code ?? "").join(" ")],
    ["Note", (replica) => replica.error || replica.progress?.activity || "", "wide"],
  ], job.replicas, "It has not been placed yet.", "short");
}

// The scheduler serves the port on another port of its own, since a job's page must never have the console's origin.
async function openPort(job, position, name) {
  try {
    const {port, path} = await call("OpenPort", {job: job.id, position, name});
    open(`https://${location.hostname}:${port}${path}`, "_blank", "noopener,noreferrer");
  } catch (refusal) {
    toast(refusal.sentence);
  }
}

// Those of each role's first replica.
function portButtons(job, viewer) {
  if (job.state !== "RUNNING" || job.user !== viewer.user) return [];
  return job.replicas.map((replica, position) => replica.index === 0 && job.spec.roles.find(({name}) => name === replica.role).ports.map((name) =>
    h("button.primary", {onclick: () => openPort(job, position, name)}, `Open ${name}${job.spec.roles.length > 1 ? ` of ${replica.role}` : ""}`)));
}

function usageCharts(history) {
  const size = {show: format.mebibytes, unit: 1024};
  const charts = [
    ["GPU use", "gpu_percent", {floor: [0, 100], show: format.percent}],
    ["GPU memory", "gpu_memory_mib", size],
    ["CPUs busy", "cpus", {floor: [0, 1]}],
    ["Memory", "memory_mib", {...size, unit: history.samples.some((sample) => sample.memory_mib > 1024) ? 1024 : 1}],
  ].map(([title, key, options]) => lineChart(title, [{points: pointsOf(history, key), colour: "var(--good)"}], {isTime: true, floor: [0, 4], ...options}));
  return charts.some(Boolean) ? h("div.charts", charts) : empty("There are no samples. They are taken every few seconds while it runs.");
}

async function download(job, path) {
  const parts = [];
  try {
    toast(`Fetching ${path}…`);
    for (let answer = {}; !answer.last;) {
      answer = await call("ReadOutput", {job: job.id, path, part: parts.length});
      parts.push(decode(answer.data));
    }
  } catch (refusal) {
    return toast(refusal.sentence);
  }
  // Of this type, a page among the outputs cannot be opened with the console's rights.
  const href = URL.createObjectURL(new Blob(parts, {type: "application/octet-stream"}));
  h("a", {href, download: path.split("/").pop()}).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

// When the job's files were last saved, and whatever keeps them from being all that it wrote.
function saveNotes({files, ended_at: ended, id}) {
  if (!files) return [];
  return [
    !ended && files.saved_at && empty(`Last saved ${format.ago(files.saved_at)}.`),
    files.draining_from.length > 0 &&
      empty(`${files.draining_from.join(", ")} keep its newest files until the file store has them.`),
    files.blocked_by && empty(`The next save waits for ${files.blocked_by}.`),
    ...files.warnings.map((warning) => empty(`Warning: ${warning}.`)),
    files.set_aside && empty(h("code", `muster pull ${id} --unfinished`), " fetches the files that were set aside."),
    ...files.on_nodes.map(({node, dir}) => empty(`${node} keeps files in `, h("code", dir), ".")),
  ];
}

function outputList(job, {files, more, unreachable}) {
  const pull = h("code", `muster pull ${job.id}`);
  const elsewhere = unreachable && empty("Its outputs are on a shared path, in ", h("code", job.output_dir), ". ", pull.cloneNode(true), " copies them.");
  if (unreachable && files.length === 0) return elsewhere;
  const get = (file) => file.size > LARGEST_DOWNLOAD ? ["too large for a browser; use ", pull.cloneNode(true)]
    : h("button", {"onclick": () => download(job, file.path), "aria-label": `Download ${file.path}`}, "Download");
  return [
    table([["File", (file) => file.path, "wrap"], ["Size", (file) => format.bytes(file.size), "number"], ["", get, "number"]],
      files, [job.spec.snapshot ? "It has left none in its workspace or in " : "It has left none in ", h("code", "MUSTER_OUTPUT_DIR"), job.ended_at ? "." : " so far."], "short"),
    elsewhere,
    ...saveNotes(job),
    more > 0 && empty(pull, ` also fetches ${format.count(more, "other")}.`),
  ];
}

export const jobPage = {
  title: ({id}) => `Job ${id}`,
  async load({id, query}, ask, viewer) {
    const job = await ask("GetJob", {job: id});
    const isOpen = mayEnter(viewer, job.user) && !job.array;
    return {
      job,
      explanation: job.state === "PENDING" && ask("ExplainJob", {job: id}),
      history: ask("GetHistory", {job: id}),
      metrics: isOpen && loadCurves([job], query, ask),
      outputs: isOpen && ask("ListOutputs", {job: id}),
    };
  },
  follow: ({job, metrics}, {query}, redraw, signal) => metrics && followLog(job, query, redraw, signal),
  draw: ({job, explanation, history, metrics, outputs}, {query}, viewer) => [
    h("div.row", h("h1", job.name, h("span.faint", ` job ${job.id}`)), badge(job.state), spacer(), portButtons(job, viewer), jobActions(job, viewer)),
    explanation && whyItWaits(job, explanation),
    job.state === "RUNNING" && job.findings.map((finding) => callout("warn", format.sentence(format.words(finding.kind)), h("p", format.sentence(finding.message)))),
    job.failure && whyItFailed(job),
    h("div.columns", card("Details", null, details(job)), card("Timeline", null, timeline(job))),
    job.replicas.length > 0 && [
      metrics && metricsCard([job], metrics, query),
      card("Resources", null, usageCharts(history)),
      metrics ? logCard(job, query) : card("Log", null, empty(`Only ${job.user} and administrators can see its log, metrics and outputs.`)),
      job.recoveries.length > 0 && card("Recoveries", null, recoveries(job)),
      card("Replicas", null, replicas(job)),
      outputs && card("Outputs", null, outputList(job, outputs)),
    ],
  ],
};
