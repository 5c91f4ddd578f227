// What the console can change, each after a confirmation. The scheduler decides who may.

import {call} from "./api.js";
import {h} from "./dom.js";
import {spacer} from "./widgets.js";

export function toast(text) {
  const note = h("div.toast", {role: "status"}, text);
  document.querySelector(".toast")?.remove();
  document.body.append(note);
  setTimeout(() => note.remove(), 5000);
}

export function showDialog(...content) {
  const dialog = h("dialog", {onclose: () => dialog.remove()}, content);
  document.getElementById("dialogs").append(dialog);
  dialog.showModal();
  return dialog;
}

// `fields` are inputs, whose values go into the request under their names.
function action(label, question, method, request, {danger = false, fields = () => []} = {}) {
  const onclick = () => {
    const problem = h("p.bad", {role: "alert"});
    // The same for every try, so that one whose answer was lost has no second effect.
    const key = crypto.randomUUID();
    const onsubmit = async (event) => {
      event.preventDefault();
      const inputs = [...dialog.querySelectorAll("input")];
      const values = inputs.map((input) => [input.name, input.type === "checkbox" ? input.checked : input.value]);
      try {
        await call(method, {...request, ...Object.fromEntries(values), request_key: key});
        dialog.close();
        toast("Done.");
        dispatchEvent(new Event("stale"));
      } catch (refusal) {
        problem.textContent = refusal.sentence;
      }
    };
    const dialog = showDialog(h("form", {onsubmit}, h("h2", question), fields(), problem,
      h("div.row", spacer(), h("button", {type: "button", onclick: () => dialog.close()}, "Back"), h("button.primary", label))));
  };
  return h("button", {class: danger && "danger", onclick}, label);
}

export const mayEnter = (viewer, owner) => viewer.admin || viewer.user === owner;

export function jobActions(job, viewer) {
  if (!mayEnter(viewer, job.user)) return [];
  const ask = (verb, method, options) => action(`${verb} job`, `${verb} job ${job.id} (${job.name})?`, method, {job: job.id}, options);
  return [
    job.state === "PENDING" && (job.reason === "HELD" ? ask("Release", "ReleaseJob") : ask("Hold", "HoldJob")),
    job.state !== "PENDING" && !job.array && ask("Requeue", "RequeueJob"),
    !job.ended_at && ask("Cancel", "CancelJob", {danger: true}),
  ];
}

export function nodeActions(node, viewer) {
  if (!viewer.admin) return [];
  const fields = () => [
    h("input", {"name": "reason", "placeholder": "Reason", "aria-label": "Reason", "maxlength": 200}),
    h("label", h("input", {type: "checkbox", name: "evict"}), " Move its jobs now, instead of letting them end"),
  ];
  const isOut = node.state !== "READY" || node.gpus.some((gpu) => gpu.state === "FAULTY" || gpu.state === "DRAINED");
  return [
    isOut && action("Resume node", `Put ${node.name} and all its GPUs back in service?`, "ResumeNode", {node: node.name}),
    node.state !== "DRAINED" && action("Drain node", `Give ${node.name} no more jobs?`, "DrainNode", {node: node.name}, {danger: true, fields}),
  ];
}

export function experimentActions(experiment) {
  const question = `Stop experiment ${experiment.id} (${experiment.name}) and cancel its trials?`;
  return experiment.state === "RUNNING" && action("Stop experiment", question, "StopExperiment", {experiment: experiment.id}, {danger: true});
}
