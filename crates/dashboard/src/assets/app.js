// @ts-check
/// <reference lib="dom" />
// Fetches the page with the session key, and keeps it in sync with the server. It changes only what
// differs, so that focus, scrolling and selections stay.

/** In milliseconds. The server sends an event every second. */
const STREAM_TIMEOUT = 8000;
const RETRY = 1000;
/** The session key's name in `localStorage`, which no other port can read. */
const KEY = "cutover-session";
let stream = new AbortController();
/** @type {ReturnType<typeof setTimeout> | undefined} */
let retry;

/** @type {(node: Node) => string} */
const idOf = (node) => (node instanceof Element ? node.id : "");

/** @type {(node: Node, wanted: Node) => void} */
function update(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  if (!(node instanceof Element && wanted instanceof Element)) {
    node.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of Array.from(wanted.attributes)) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  updateChildren(node, wanted);
}

/** @type {(parent: Node, wanted: Node) => void} */
function updateChildren(parent, wanted) {
  const children = Array.from(wanted.childNodes);
  const ids = new Set(children.map(idOf));
  /** @type {Map<string, ChildNode>} */
  const known = new Map();
  for (const child of Array.from(parent.childNodes).filter(idOf)) {
    if (ids.has(idOf(child))) known.set(idOf(child), child);
    else child.remove();
  }
  let next = parent.firstChild;
  for (const child of children) {
    const isAlike = next?.nodeName === child.nodeName && !idOf(next);
    const old = idOf(child) ? known.get(idOf(child)) : isAlike ? next : null;
    const kept = old?.nodeName === child.nodeName ? old : null;
    if (kept) update(kept, child);
    if (kept && kept === next) next = kept.nextSibling;
    else parent.insertBefore(kept ?? child, next);
  }
  while (next) {
    const surplus = next;
    next = next.nextSibling;
    surplus.remove();
  }
}

/** @type {(url: string, options?: RequestInit) => Promise<Response>} */
function request(url, options = {}) {
  const headers = { ...options.headers, Authorization: `Bearer ${localStorage.getItem(KEY)}` };
  return fetch(url, { ...options, headers });
}

/** Replaces the page with a response. @type {(response: Response) => Promise<void>} */
async function show(response) {
  const text = await response.text();
  if (response.headers.get("Content-Type")?.startsWith("text/html")) {
    const page = new DOMParser().parseFromString(text, "text/html");
    document.title = page.title;
    document.body = page.body;
  } else {
    document.body.textContent = text;
  }
  stopLoading();
  listen();
}

/** If no page has loaded, this shows how to log in. */
function stopLoading() {
  document.getElementById("locked")?.removeAttribute("hidden");
  document.body.removeAttribute("aria-busy");
}

async function load() {
  const token = new URLSearchParams(location.search).get("token");
  if (token !== null) {
    const session = await fetch(`/session?${new URLSearchParams({ token })}`, { method: "POST" });
    if (session.ok) localStorage.setItem(KEY, await session.text());
    history.replaceState(null, "", "/");
  }
  await show(await request(location.href));
}

/** @type {(form: HTMLFormElement) => Promise<void>} */
async function submit(form) {
  const body = new URLSearchParams();
  new FormData(form).forEach((value, name) => body.append(name, String(value)));
  const response = await request(form.action, { method: "POST", body });
  if (response.redirected) location.assign(response.url);
  else await show(response);
}

/**
 * Yields the data of each server-sent event. `EventSource` cannot send the key.
 * @param {AbortSignal} signal
 */
async function* events(signal) {
  const headers = { Accept: "text/event-stream" };
  const response = await request(location.href, { headers, signal });
  if (!response.ok || !response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const parts = (unfinished + chunk.value).split("\n\n");
    unfinished = parts.pop() ?? "";
    for (const event of parts) yield event.slice(event.indexOf("data:") + "data:".length);
  }
}

function stopListening() {
  stream.abort();
  clearTimeout(retry);
}

/** A browser allows six connections to one address, so a hidden tab closes its own. */
async function listen() {
  stopListening();
  const live = document.getElementById("live");
  const offline = document.getElementById("offline");
  if (!live || !offline || document.hidden) return;
  const warn = () => {
    offline.className = "";
    offline.hidden = false;
  };
  /** @type {(delay: number) => void} */
  const retryAfter = (delay) => {
    clearTimeout(retry);
    retry = setTimeout(() => (warn(), listen()), delay);
  };
  stream = new AbortController();
  const { signal } = stream;
  retryAfter(STREAM_TIMEOUT);
  try {
    for await (const data of events(signal)) {
      retryAfter(STREAM_TIMEOUT);
      if (!data) continue;
      const page = document.createElement("template");
      page.innerHTML = JSON.parse(data);
      updateChildren(live, page.content);
      offline.hidden = true;
    }
  } catch {
    // A stream that breaks is treated as one that ends.
  }
  if (!signal.aborted) retryAfter(RETRY);
}

document.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLInputElement && target.id === "q") {
    history.replaceState(null, "", `?${new URLSearchParams({ q: target.value })}`);
    listen();
  }
});
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || form.method !== "post") return;
  event.preventDefault();
  form.querySelector("button")?.setAttribute("disabled", "");
  submit(form).catch(() => document.getElementById("offline")?.removeAttribute("hidden"));
});
document.addEventListener("visibilitychange", listen);
addEventListener("pagehide", stopListening);
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
load().catch(stopLoading);
