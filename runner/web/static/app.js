// Keeps a page up to date, and handles the keys. The server renders all HTML.
"use strict";

const main = () => document.getElementById("main");
const search = () => document.querySelector("[role=search] input");
const offline = () => document.getElementById("offline");
const held = () => document.getElementById("held");
const REFRESH_INTERVAL_MS = 2000;
const POINTER_AT_REST_MS = 5000;

// Changes only what differs, so that focus, scrolling, live output and a form's fields stay as they are.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  if (old.matches("[data-output], [data-keep]")) return;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const kind = (node) => `${node.nodeName}#${node.id ?? ""}#${node.dataset?.action ?? node.dataset?.key ?? ""}`;
  const unmatched = new Map();
  for (const node of old.childNodes) unmatched.get(kind(node))?.push(node) ?? unmatched.set(kind(node), [node]);
  const wanted = [...fresh.childNodes].map((node) => {
    const match = unmatched.get(kind(node))?.shift();
    if (match) morph(match, node);
    return match ?? node;
  });
  for (const nodes of unmatched.values()) for (const node of nodes) node.remove();
  // Moving an element would reset its scrolling, so the text nodes before it are moved instead.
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
  morph(main(), page.getElementById("main"));
  if (row && document.activeElement !== focused) {
    const successor = focused.isConnected ? focused : document.getElementById(row)?.querySelector("[data-row]");
    successor?.focus({ preventScroll: true });
  }
  followOutputs();
}

let pointerMovedAt = -Infinity;
document.addEventListener("pointermove", (event) => {
  pointerMovedAt = event.pointerType === "touch" ? -Infinity : performance.now();
});

// Whether showing the fresh page would move or remove the row or the buttons that the pointer is on.
// A pointer that was merely left on a row does not count, or a page that nobody attends would stay out of date.
function wouldMoveTarget(fresh) {
  if (pointerMovedAt === -Infinity) return false;
  const isAiming = performance.now() - pointerMovedAt < POINTER_AT_REST_MS;
  const hovered = main().querySelector(isAiming ? ":is(li, tr, .lane, .actions):hover" : ".actions:hover");
  const target = hovered?.closest("[id]");
  const blocksUpTo = (root) => {
    const blocks = [...root.querySelectorAll("[id], .notice, .cause, .badge")].map((block) => block.id);
    return blocks.slice(0, blocks.indexOf(target.id) + 1).join(" ");
  };
  return Boolean(target) && blocksUpTo(main()) !== blocksUpTo(fresh);
}

function holdStill(until) {
  held().hidden = !until;
  const text = until && `This page is holding still, and may be out of date, until ${until}.`;
  if (held().textContent !== text) held().textContent = text;
}

let timer;
let latest = 0;
let isUpdateOwed = false; // A forced update is still to be shown. One that takes its place is forced too.

async function refresh(force = false) {
  clearTimeout(timer);
  const forced = (isUpdateOwed ||= force);
  if (!forced && main().querySelector("[data-searched]")) return; // A search is too costly to repeat unasked.
  const request = ++latest;
  const began = performance.now();
  const selection = getSelection();
  const isCopying = !selection.isCollapsed && main().contains(selection.anchorNode);
  if (isCopying && !forced) holdStill("the selection is cleared");
  if (forced || !(document.hidden || isCopying)) {
    let problem = "";
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(20000) });
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      if (request !== latest) return;
      if (response.status === 401) return location.reload();
      const waits = response.ok && !forced && wouldMoveTarget(page.getElementById("main"));
      holdStill(waits ? "the pointer moves away" : "");
      if (!response.ok && !document.getElementById("refusal")) problem = page.getElementById("refusal").textContent;
      else if (!waits) show(page);
    } catch {
      problem = "The runner does not answer";
    }
    if (request !== latest) return;
    isUpdateOwed = false;
    offline().textContent = problem && `${problem}. This page may be out of date; it keeps trying.`;
    offline().hidden = !problem;
  }
  // A page that is slow to render is refreshed less often.
  timer = setTimeout(refresh, Math.max(REFRESH_INTERVAL_MS, Math.min(5 * (performance.now() - began), 15000)));
}

document.addEventListener("input", (event) => {
  if (event.target !== search() || !main().querySelector("[data-searchable]")) return;
  const url = new URL(location.href);
  url.searchParams.delete("page");
  search().value ? url.searchParams.set("q", search().value) : url.searchParams.delete("q");
  history.replaceState(null, "", url);
  clearTimeout(timer);
  latest++;
  timer = setTimeout(refresh, 120, true);
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest(".field, dialog")) return;
  const typing = event.target === search();
  const step = typing ? { ArrowDown: 1 }[event.key] : { j: 1, k: -1 }[event.key];
  if (step) {
    const rows = [...main().querySelectorAll("[data-row]")];
    const current = rows.findIndex((link) => link.closest("[id]").contains(document.activeElement));
    rows[Math.max(0, Math.min(current + step, rows.length - 1))]?.focus();
  } else if (event.key === "/" && !typing) {
    search().focus();
    search().select();
  } else {
    if (event.key === "Escape") search().blur();
    return;
  }
  event.preventDefault();
});

// On the timeline, the arrows move from a task's name through its bars, in the order of time.
document.addEventListener("keydown", (event) => {
  const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
  const lane = event.target.closest(".lane");
  if (!step || !lane || event.ctrlKey || event.metaKey || event.altKey) return;
  const bars = [...lane.querySelectorAll("[data-bar]")].sort((a, b) => a.dataset.bar - b.dataset.bar);
  const stops = [lane.querySelector("[data-row]"), ...bars];
  const next = stops[stops.indexOf(event.target) + step];
  next?.focus();
  if (next?.dataset.bar) say(next.textContent.trim());
  event.preventDefault();
});

document.addEventListener("visibilitychange", () => document.hidden || refresh());
document.addEventListener("DOMContentLoaded", () => {
  timer ??= setTimeout(refresh, REFRESH_INTERVAL_MS);
  followOutputs();
});
