const sum = (steps, key) => steps.reduce((total, step) => total + (step[key] ?? 0), 0);
const textOf = (trace) => trace.steps.map((step) => step.text).join("") + trace.final;
const quoted = (text, most) => `“${text.trim().length > most ? `${text.trim().slice(0, most)}…` : text.trim()}”`.replace(/\s+/g, " ");
const sorts = {
  order: () => 0,
  longest: (trace) => textOf(trace).length,
  "most decorative": (trace) => sum(trace.steps, "decorative") / trace.steps.length || 0,
  "highest mean TTS": (trace) => sum(trace.steps, "tts") / trace.steps.length || 0,
};

function showTraces({ traces, runs, arms }) {
  // An arm shows its stored rows. A preview applies the order of removal that was stored with the scores.
  const previews = runs.flatMap((run) => ["tts", "tts_chain"].map((preview) => ({
    label: `preview of ${preview}: ${run.label}`, preview, total: run.total, rows: run.traces.map((trace) => ({ trace })),
  })));
  const source = chooseByLabel("method", [...arms, ...previews]);
  byId("rate").value = state.get("rate") ?? 50;
  byId("rate").parentElement.hidden = !source.preview;
  byId("rate-value").textContent = (byId("rate").value / 100).toFixed(2);
  const key = sorts[choose("sort", Object.keys(sorts).map((name) => [name, name]))], matches = searchFor("search");
  const rows = source.rows.map((row) => ({ ...row, id: row.trace + 1, trace: traces[row.trace] }));
  const shown = rows.filter((row) => matches(() => [row.trace.question, textOf(row.trace), row.response]))
    .map((row) => [key(row.trace), row]).sort(([a], [b]) => b - a).map(([, row]) => row);
  // One trace may be the original of several rows, and another method's row for a question may have another trace.
  const seen = {};
  for (const row of rows) row.id += (seen[row.id] = (seen[row.id] ?? 0) + 1) > 1 ? `.${seen[row.id]}` : "";
  const asked = traces[parseInt(state.get("trace")) - 1];
  const alike = shown.find((row) => row.trace.question === asked?.question) ?? shown[0];
  const id = choose("trace", shown.map((row) => [row.id, row.trace.question.slice(0, 60)]), alike?.id);
  const row = shown.find((each) => each.id === id);
  byId("count").textContent = `${shown.length} of ${rows.length < source.total ? `the first ${rows.length} of ${source.total}` : rows.length} ` +
    (source.preview ? "traces" : "rows") + (source.dropped ? `; ${source.dropped} more were dropped` : "");
  byId("question").textContent = row ? row.trace.question : "No trace matches.";
  byId("saved").textContent = "";
  byId("after").parentElement.hidden = Boolean(source.preview);
  byId("before").closest(".pair").hidden = byId("details").hidden = !row;
  if (row) showRow(source, source.preview ? previewed(row.trace, source.preview) : row, row.trace === asked || !asked || textOf(asked) === textOf(row.trace));
}

function previewed(trace, method) {
  const rate = Number(byId("rate").value), count = trace.steps.length;
  const removed = Math.floor((rate * count) / 100);  // whole numbers, so that it floors as Python does
  const kept = (step) => method === "tts" ? step.rank >= removed : !rate || step.chain?.budget <= count - removed;
  return { trace, head: "", marks: [true, ...trace.steps.map(kept), true] };
}

function savings(source, { trace, marks, original_tokens, tokens, note }) {
  if (!source.preview) {
    const all = source.removed === null ? "" : ` All rows of this arm: ${percent(source.removed)} removed.`;
    return `From ${original_tokens} to ${tokens} tokens, ${percent(1 - tokens / original_tokens)} removed.${all}${note ? ` Note: ${note}.` : ""}`;
  }
  const removed = trace.steps.filter((_, i) => !marks[i + 1]), saved = sum(removed, "tokens");
  const whole = trace.tokens ? `the response's ${trace.tokens} tokens` : `their ${sum(trace.steps, "tokens")} tokens; the final part stays, and is not counted`;
  return `Removes ${removed.length} of ${trace.steps.length} steps, and ${saved} of ${whole}.`;
}

function showRow(source, row, sameTrace) {
  const { trace, marks } = row, pinned = sameTrace && trace.steps[state.get("step") - 1] ? state.get("step") - 1 : null;
  const runs = (text, mark) => (Array.isArray(mark) ? mark : [[text, mark]]).map(([run, kept]) => kept ? run : element("del", run));
  const explain = (index) => {
    byId("details").textContent = index === null ? "Point at a step for its score. Click it, or press Enter on it, to pin it." :
      describeStep(source, row, index) + (index === pinned ? "\nPinned: click it again to let go." : "");
  };
  const spans = trace.steps.map((step, index) => {
    const span = Object.assign(element("span", ...runs(step.text, marks[index + 1])), { className: "step", tabIndex: 0 });
    span.setAttribute("role", "button");
    span.setAttribute("aria-pressed", index === pinned);
    span.style.setProperty("--tts", step.decorative ? 0 : Math.sqrt(step.tts ?? 0));
    span.onmouseenter = span.onfocus = () => explain(pinned ?? index);
    span.onclick = () => {
      update({ trace: byId("trace").value, step: index === pinned ? "" : index + 1 });
      byId("before").querySelectorAll(".step")[index].focus({ preventScroll: true });
    };
    span.onkeydown = (event) => { if (event.key === "Enter") span.click(); };
    return span;
  });
  byId("before").replaceChildren(...runs(row.head, marks[0]), ...spans, ...runs(trace.final, marks.at(-1)));
  if (!source.preview) byId("after").replaceChildren(row.response.slice(0, row.response.length - row.added.length), element("ins", row.added));
  byId("saved").textContent = savings(source, row);
  explain(pinned);
}

function describeStep(source, { trace, marks }, index) {
  const step = trace.steps[index], mark = marks[index + 1];
  let fate = Array.isArray(mark) ? "Shortened" : mark ? "Kept" : "Removed";
  if (source.preview === "tts_chain" && Number(byId("rate").value)) {
    // Steps are quoted, not numbered, because a model may number them in its own way.
    const why = step.chain?.why.replace(/^step (\d+)/, (_, number) => quoted(trace.steps[number - 1].text, 50));
    fate += mark ? `: ${why}` : why ? ": this rate leaves no room for it" : ": it adds nothing, and no kept step needs it";
  }
  if (!step.p) return `${quoted(step.text, 200)}\n${fate}. This page holds no scores for this response.`;
  const [intact, changed, intactAfterChanges, allChanged] = step.p;
  return [
    quoted(step.text, 200),
    `${fate}. TTS ${step.tts}${step.decorative ? " (decorative)" : ""}, from ${trace.run}`,
    `Perturbed: ${step.perturbed.trim() ? quoted(step.perturbed, 200) : "(dropped)"}`,
    `P(${trace.answer}) in the intact context: ${intact} with the step, ${changed} with its perturbation`,
    `P(${trace.answer}) in the perturbed context: ${intactAfterChanges} with the step, ${allChanged} with its perturbation`,
  ].join("\n");
}
