// The address holds the whole view. A control only changes the address, and everything is drawn from it.
// All text from a user or a model goes in as a text node or an Option, never as markup.
const byId = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;
let state, redraw;

function update(changes, record = "replaceState") {
  for (const [key, value] of Object.entries(changes)) value === "" ? state.delete(key) : state.set(key, value);
  redraw();
  history[record](null, "", `#${state}`);
}

// Fills a select with [value, text] pairs, and returns the value that the address names or else `fallback`.
function choose(id, options, fallback = options[0]?.[0]) {
  const select = byId(id), key = JSON.stringify(options);
  if (select.filledWith !== key) select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  select.filledWith = key;
  select.value = options.some(([value]) => String(value) === state.get(id)) ? state.get(id) : fallback;
  return select.value;
}

// Like `choose`, for a list whose address may name an item that does not exist. The open item goes into the address,
// so that it stays open while the list changes.
function chooseItem(id, options, exists, fallback) {
  const missing = state.has(id) && !exists, value = choose(id, options, fallback);
  if (missing) byId(id).selectedIndex = -1;
  else if (value) state.set(id, value);
  return missing ? "" : value;
}

function chooseByLabel(id, items, fallback) {
  const label = choose(id, items.map((item) => [item.label, item.label]), fallback);
  return items.find((item) => item.label === label);
}

// A test for items whose texts hold every word of a search box, in any order, or whose number it is.
function searchFor(id) {
  const typed = state.get(id) ?? "";
  if (byId(id).value !== typed) byId(id).value = typed;
  const words = typed.toLowerCase().split(/\s+/).filter(Boolean);
  return (number, texts) => {
    const text = words.length ? texts().join("\n").toLowerCase() : "";
    return typedNumber(id) === number || words.every((word) => text.includes(word));
  };
}

function typedNumber(id) {
  return Number(state.get(id)?.match(/^\s*#?(\d+)\.?\s*$/)?.[1]);
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

async function start(views) {
  const packed = await fetch(`data:application/gzip;base64,${byId("data").textContent}`);
  const data = await new Response(packed.body.pipeThrough(new DecompressionStream("gzip"))).json();
  const links = [...document.querySelectorAll("nav a")];
  redraw = () => {
    const current = links.find((link) => link.dataset.view === state.get("view")) ?? links[0];
    for (const link of links) {
      link.setAttribute("aria-current", link === current);
      byId(link.dataset.view).hidden = link !== current;
    }
    views[current.dataset.view]?.(data[current.dataset.view]);
  };
  for (const link of links) {
    link.onclick = (event) => {
      event.preventDefault();
      update({ view: link.dataset.view }, "pushState");
    };
  }
  for (const control of document.querySelectorAll("select, input")) {
    control.oninput = () => {
      const outdated = { set: { problem: "" }, trace: { step: "" }, rate: { method: control.preview } }[control.id];
      const numbered = control.id === "find" && /^\s*#?\d+\.?\s*$/.test(control.value);
      if (numbered) state.delete("problem");  // so that the problem of that number, which is listed first, opens
      update({ ...outdated, [control.id]: control.value });
    };
  }
  document.onkeydown = (event) => { if (event.key === "Escape" && state.has("step")) pin(null); };
  for (const form of document.forms) form.onsubmit = () => false;
  window.onhashchange = window.onpageshow = () => {
    state = new URLSearchParams(location.hash.slice(1));
    redraw();
  };
  window.onhashchange();
  document.body.dataset.ready = "";
}
