// Posts the buttons to the API, after asking their questions, and shows the answers.
"use strict";

const toast = () => document.getElementById("toast");
const sentence = (text) => text[0].toUpperCase() + text.slice(1);
let toastTimer;

// A long message, such as what a run waits for, stays for longer.
function say(text, failed) {
  toast().textContent = sentence(text);
  toast().className = failed ? "shown failed" : "shown";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast().className = ""), failed || text.length > 40 ? 10000 : 3000);
}

// The API's answer. It has `error` if the request failed.
async function post(route, fields) {
  try {
    const request = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(fields) };
    return await (await fetch(`${main().dataset.base}/api/${route}`, request)).json();
  } catch {
    return { error: "the runner did not answer, so this may not have happened" };
  }
}

async function showAnswer(control, answer) {
  const [job] = answer.jobs ?? [];
  say(answer.error ?? answer.message, answer.error || answer.jobs?.some(({ outcome }) => outcome === "skipped"));
  if (job?.outcome === "starting" && control.closest("[data-opens-run]")) await openNewRun(job).catch(() => {});
  await refresh(true);
  setTimeout(refresh, 400); // By then the engine has acted on it.
}

async function openNewRun(job) {
  for (let tries = 0; tries < 20; tries++) {
    const query = new URLSearchParams({ task: job.task, job: job.id });
    const [run] = await (await fetch(`${main().dataset.base}/api/runs?${query}`)).json();
    if (run) return location.assign(`${main().dataset.base}/runs/${run.id}`);
    await new Promise((resolve) => setTimeout(resolve, 150));
  }
}

const busy = new WeakSet();

// `send` gives the API's answer, or nothing if the user declined. The control takes no other click meanwhile.
async function act(control, send) {
  if (busy.has(control)) return;
  busy.add(control);
  try {
    const answer = await send();
    if (answer) await showAnswer(control, answer);
  } finally {
    busy.delete(control);
  }
}

// Asks about the jobs that match now, and acts on no others.
async function askWithCount(route, fields, question, noun) {
  const trial = await post(route, { ...fields, dry_run: true });
  if (!trial.count) return { message: `no ${noun} is left`, error: trial.error };
  const counted = `${trial.count.toLocaleString("en")} ${noun}${trial.count === 1 ? "" : "s"}`;
  if (confirm(question.replace("{}", counted))) return post(route, { ...fields, selection: trial.selection });
}

// The dialog stays open after a refusal, with what was typed.
function askInDialog(route, fields, question, dialog) {
  const form = dialog.querySelector("form");
  const fault = form.querySelector(".fault");
  form.reset();
  fault.textContent = "";
  form.querySelector("h2").textContent = question;
  dialog.showModal();
  return new Promise((resolve) => {
    let sending = null;
    dialog.querySelector("[data-close]").onclick = () => dialog.close();
    dialog.onclose = () => resolve(sending);
    form.onsubmit = async (event) => {
      event.preventDefault();
      if (sending) return;
      const value = (input) => (input.type === "checkbox" ? input.checked : input.value.trim());
      const typed = Object.fromEntries([...form.querySelectorAll("input")].map((input) => [input.name, value(input)]));
      const { error } = await (sending = post(route, { ...fields, ...typed }));
      if (!error) return dialog.close();
      fault.textContent = sentence(error);
      sending = null;
    };
  });
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("button[data-action]:not([aria-disabled])");
  if (!button || event.detail > 1) return; // A double click must not run a task twice.
  // These are read once, so that an update of the page cannot change what the question was about.
  const { action, confirm: question, dialog, counts } = button.dataset;
  const fields = JSON.parse(button.dataset.fields);
  act(button, () => {
    if (dialog) return askInDialog(action, fields, question, document.getElementById(`${dialog}-dialog`));
    if (counts) return askWithCount(action, fields, question, counts);
    return (!question || confirm(question)) && post(action, fields);
  });
});
