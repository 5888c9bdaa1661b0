// The server draws every page. This keeps one up to date, and turns its buttons into calls to the API.
// Users' text is only ever put into the page as text.

const REFRESH_MS = 2000;
const PATIENCE_MS = 15000;
const TYPING_MS = 250;
const LOG_CHARACTERS = 1_000_000;
const TIME_STYLES = {
  full: { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit" },
  days: { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" },
  minutes: { hour: "2-digit", minute: "2-digit" },
  seconds: { hour: "2-digit", minute: "2-digit", second: "2-digit" },
};
const formats = Object.fromEntries(
  Object.entries(TIME_STYLES).map(([name, style]) => [name, new Intl.DateTimeFormat([], { ...style, hourCycle: "h23" })]),
);
const byId = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

// Times

function localize(root) {
  for (const element of root.querySelectorAll("[datetime]")) {
    const moment = new Date(element.getAttribute("datetime"));
    if (element.dataset.style) element.textContent = formats[element.dataset.style].format(moment);
    else element.title = formats.full.format(moment);
  }
  for (const input of root.querySelectorAll("[data-moment]:not([data-moment=''])")) {
    const moment = new Date(input.dataset.moment);
    input.defaultValue = new Date(moment - moment.getTimezoneOffset() * 60000).toISOString().slice(0, 19);
  }
}

function travel(moment) {
  const url = new URL(location);
  if (moment < Date.now()) url.searchParams.set("at", moment.toISOString().replace(".000", ""));
  else url.searchParams.delete("at");
  location.assign(url);
}

// Staying up to date. Nodes are changed in place, so that scroll, focus, selection and typed text all survive.

function morph(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  if (shown.hasAttribute("data-keep") || shown.isEqualNode(fresh)) return;
  for (const { name } of [...shown.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  if (shown !== document.activeElement || shown.tagName !== "SELECT") morphChildren(shown, fresh);
}

function morphChildren(shown, fresh) {
  const kind = (node) => `${node.nodeName} ${node.getAttribute?.("id") ?? node.getAttribute?.("name") ?? ""}`;
  const spare = new Map();
  for (const node of shown.childNodes) spare.get(kind(node))?.push(node) ?? spare.set(kind(node), [node]);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(kind(node))?.shift(), node]);
  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());
  let next = shown.firstChild;
  for (const [old, node] of pairs) {
    if (old) morph(old, node);
    if (old?.contains(document.activeElement)) next = old; // moving it would lose the focus, so the others move
    if (old === next) next = next.nextSibling;
    else shown.insertBefore(old ?? node, next);
  }
}

let latestRequest = 0;

async function refresh() {
  const request = ++latestRequest;
  let page = null;
  try {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (answer.status < 500 && answer.status !== 429) page = parse(await answer.text()).getElementById("page");
  } catch {
    // The notice below says so.
  }
  if (request !== latestRequest) return;
  byId("offline").hidden = page !== null;
  document.body.classList.toggle("stale", page === null);
  if (page) {
    localize(page);
    morph(byId("page"), page);
    followLog();
  }
}

async function stayLive() {
  let tookMs = 0;
  while (byId("page").dataset.live === "yes") {
    await sleep(Math.min(Math.max(REFRESH_MS, 10 * tookMs), PATIENCE_MS)); // a busy server is asked less often
    const began = performance.now();
    if (!document.hidden) await refresh();
    tookMs = performance.now() - began;
  }
}

let typing;

function applyFilters(form) {
  clearTimeout(typing);
  const given = [...new FormData(form)].filter(([, value]) => value !== "");
  history.replaceState(null, "", location.pathname + (given.length ? `?${new URLSearchParams(given)}` : ""));
  refresh();
}

// Logs

const followed = new WeakSet();

async function followLog() {
  const log = byId("log");
  if (!log || followed.has(log)) return;
  followed.add(log);
  try {
    const answer = await fetch(log.dataset.log);
    const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
    log.replaceChildren();
    let characters = 0;
    for (let piece; !(piece = await reader.read()).done; ) {
      const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 30;
      log.append(piece.value.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, ""));
      for (characters += piece.value.length; characters > LOG_CHARACTERS && log.childNodes.length > 1; ) {
        characters -= log.firstChild.length;
        log.firstChild.remove();
      }
      if (atEnd) log.scrollTop = log.scrollHeight;
    }
    if (answer.ok) return; // the task has ended
  } catch {
    // The next refresh that works follows it again.
  }
  followed.delete(log);
}

// Actions

async function send(method, url, body) {
  let answer;
  try {
    answer = await fetch(url, { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
  } catch {
    throw new Error("The server did not answer, so this may or may not have been done. Look before you try again.");
  }
  const text = await answer.text();
  if (!answer.ok) throw new Error(text);
  return text;
}

function makeInput({ label, kind = "text", value = "", optional = false }) {
  const input = document.createElement(kind === "bytes" ? "textarea" : "input");
  if (kind !== "bytes") input.type = kind;
  Object.assign(input, { value, min: 0, required: !optional && kind !== "checkbox" });
  const wrapper = document.createElement("label");
  wrapper.append(optional ? `${label} (optional)` : label, input);
  byId("confirm-fields").append(wrapper);
  return input;
}

function readInput(input, { kind, unit = 1 }) {
  if (kind === "checkbox") return input.checked;
  if (kind === "number") return input.valueAsNumber * unit;
  if (kind !== "bytes") return input.value;
  return btoa(Array.from(new TextEncoder().encode(input.value), (byte) => String.fromCharCode(byte)).join(""));
}

function confirmAction(action) {
  const [dialog, go, refusal] = ["confirm", "confirm-go", "confirm-refusal"].map(byId);
  byId("confirm-title").textContent = action.title;
  byId("confirm-effect").textContent = action.effect;
  byId("confirm-fields").replaceChildren();
  const inputs = action.fields.map(makeInput);
  go.textContent = action.label;
  go.classList.toggle("danger", action.danger);
  refusal.hidden = true;
  dialog.onsubmit = async (event) => {
    event.preventDefault();
    const body = structuredClone(action.body);
    action.fields.forEach((field, position) => {
      const value = readInput(inputs[position], field);
      const parent = field.path.slice(0, -1).reduce((within, name) => (within[name] ??= {}), body);
      if (value !== "") parent[field.path.at(-1)] = value;
    });
    go.disabled = true;
    try {
      await send(action.method, action.url, body);
      dialog.close();
      if (action.then) location.assign(action.then);
      else await Promise.all([announce(`${action.label}: done.`), refresh()]);
    } catch (error) {
      Object.assign(refusal, { textContent: error.message, hidden: false });
    } finally {
      go.disabled = false;
    }
  };
  dialog.showModal();
}

function announce(text) {
  Object.assign(byId("done"), { textContent: text, hidden: false });
  setTimeout(() => (byId("done").hidden = true), 3000);
}

async function plan(form) {
  const body = { ...JSON.parse(form.dataset.plan), ...Object.fromEntries(new FormData(form)) };
  try {
    byId("plan").replaceChildren(...parse(await send("PUT", location.pathname, body)).body.childNodes);
  } catch (error) {
    showRefusal(byId("plan"), error);
  }
}

async function signIn(form) {
  try {
    await send("PUT", "/ui/sign-in", Object.fromEntries(new FormData(form)));
    location.assign(form.dataset.signIn);
  } catch (error) {
    showRefusal(byId("sign-in-refusal"), error);
  }
}

function showRefusal(place, error) {
  place.replaceChildren(Object.assign(document.createElement("p"), { className: "refusal", textContent: error.message }));
}

// Events are caught at the document, since refreshing replaces elements.

document.addEventListener("click", ({ target }) => {
  const { action, step, from } = target.closest("button")?.dataset ?? {};
  if (action) confirmAction(JSON.parse(action));
  if (step) travel(new Date(Date.parse(from) + step * 1000));
  if (target.id === "confirm-cancel") byId("confirm").close();
  if (!target.closest(".menu")) byId("time-control")?.removeAttribute("open");
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if ("filters" in form.dataset) applyFilters(form);
  else if ("travel" in form.dataset) travel(new Date(form.elements.moment.value));
  else if ("plan" in form.dataset) plan(form);
  else if ("signIn" in form.dataset) signIn(form);
  else return;
  event.preventDefault();
});

document.addEventListener("input", ({ target: { form, tagName } }) => {
  if (form && "plan" in form.dataset) byId("plan").replaceChildren(); // it was the plan of another text
  if (form && "filters" in form.dataset) {
    clearTimeout(typing);
    typing = setTimeout(applyFilters, tagName === "SELECT" ? 0 : TYPING_MS, form);
  }
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "Escape") byId("time-control")?.removeAttribute("open");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

localize(document);
followLog();
stayLive();
