// Keeps a page up to date, posts its buttons to the API, and handles the keys. The server draws everything.
"use strict";

const main = document.getElementById("main");
const search = document.querySelector("[role=search] input");
const offline = document.getElementById("offline");
const toast = document.getElementById("toast");
const PAUSE = 2000;

// Changes only what differs, so that focus, scrolling and live output stay as they are.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  if (old.hasAttribute("data-output")) return;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const kind = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const spare = new Map();
  for (const node of old.childNodes) spare.get(kind(node))?.push(node) ?? spare.set(kind(node), [node]);
  const wanted = [...fresh.childNodes].map((node) => {
    const match = spare.get(kind(node))?.shift();
    if (match) morph(match, node);
    return match ?? node;
  });
  for (const nodes of spare.values()) for (const node of nodes) node.remove();
  // Moving an element would reset its scrolling, so the text between elements makes way for it.
  let next = old.firstChild;
  for (const node of wanted) {
    while (node.nodeType === Node.ELEMENT_NODE && next?.nodeType === Node.TEXT_NODE) {
      const text = next;
      next = next.nextSibling;
      text.remove();
    }
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
}

function show(page) {
  const focused = document.activeElement;
  const row = focused.closest("main [id]")?.id;
  document.title = page.title;
  morph(document.getElementById("tabs"), page.getElementById("tabs"));
  morph(main, page.getElementById("main"));
  if (row && document.activeElement !== focused) {
    const heir = focused.isConnected ? focused : document.getElementById(row)?.querySelector("[data-row]");
    heir?.focus({ preventScroll: true });
  }
  followOutputs();
}

let timer;
let latest = 0;

async function refresh(forced = false) {
  clearTimeout(timer);
  const turn = ++latest;
  const began = performance.now();
  const selection = getSelection();
  const isCopying = !selection.isCollapsed && main.contains(selection.anchorNode);
  if (forced || !(document.hidden || isCopying)) {
    let trouble = "";
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(20000) });
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      if (turn !== latest) return;
      const then = main.querySelector("[data-then]")?.dataset.then;
      if (response.status === 401) return location.reload();
      if (response.status === 404 && then) return location.replace(then);
      if (response.ok || document.getElementById("refusal")) show(page);
      else trouble = page.getElementById("refusal").textContent;
    } catch {
      trouble = "The runner does not answer";
    }
    if (turn !== latest) return;
    offline.textContent = trouble && `${trouble}. This page may be out of date; it keeps trying.`;
    offline.hidden = !trouble;
  }
  // A page that is slow to make is asked for less often.
  timer = setTimeout(refresh, Math.max(PAUSE, Math.min(5 * (performance.now() - began), 15000)));
}

let toastTimer;

// A long message, such as what a run waits for, stays for longer.
function say(text, failed) {
  toast.textContent = text[0].toUpperCase() + text.slice(1);
  toast.className = failed ? "shown failed" : "shown";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.className = ""), failed || text.length > 40 ? 10000 : 3000);
}

const busy = new WeakSet();

document.addEventListener("click", async (event) => {
  const button = event.target.closest("button[data-post]");
  if (!button || busy.has(button) || event.detail > 1) return; // A double click must not run a task twice.
  const { post, fields, confirm: question } = button.dataset;
  if (question && !confirm(question)) return;
  busy.add(button);
  try {
    const headers = { "content-type": "application/json" };
    const response = await fetch(`${main.dataset.base}/api/${post}`, { method: "POST", headers, body: fields });
    const answer = await response.json();
    const [job] = answer.jobs ?? [];
    say(answer.message ?? answer.error, !response.ok || answer.jobs?.some(({ outcome }) => outcome === "skipped"));
    if (job?.outcome === "starting") await openNewRun(job);
  } catch {
    say("the runner did not answer, so this may not have happened", true);
  }
  await refresh(true);
  busy.delete(button);
  setTimeout(refresh, 400); // By then the engine has acted on it.
});

// "Run again" leads from the old run's page to the new one's.
async function openNewRun(job) {
  for (let tries = 0; tries < 20 && document.getElementById("facts"); tries++) {
    const query = new URLSearchParams({ task: job.task, job: job.id });
    const [run] = await (await fetch(`${main.dataset.base}/api/runs?${query}`)).json();
    if (run) return location.assign(`${main.dataset.base}/runs/${run.id}`);
    await new Promise((resolve) => setTimeout(resolve, 150));
  }
}

search.addEventListener("input", () => {
  if (!main.querySelector("[data-searchable]")) return;
  const url = new URL(location.href);
  url.searchParams.delete("page");
  search.value ? url.searchParams.set("q", search.value) : url.searchParams.delete("q");
  history.replaceState(null, "", url);
  clearTimeout(timer);
  latest++;
  timer = setTimeout(refresh, 120, true);
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const typing = event.target === search;
  const step = typing ? { ArrowDown: 1 }[event.key] : { j: 1, k: -1 }[event.key];
  if (step) {
    const rows = [...main.querySelectorAll("[data-row]")];
    const current = rows.findIndex((link) => link.closest("[id]").contains(document.activeElement));
    rows[Math.max(0, Math.min(current + step, rows.length - 1))]?.focus();
  } else if (event.key === "/" && !typing) {
    search.focus();
    search.select();
  } else {
    if (event.key === "Escape") search.blur();
    return;
  }
  event.preventDefault();
});

document.addEventListener("visibilitychange", () => document.hidden || refresh());
timer = setTimeout(refresh, PAUSE);
followOutputs();
