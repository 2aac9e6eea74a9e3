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
  // Moving the rate of a stored arm opens a preview, of the same method where there is one.
  const rate = byId("rate"), like = previews.filter((each) => each.rows.some((row) => row.trace === source.rows[0]?.trace));
  rate.preview = (source.preview ? source : like.findLast((each) => source.label.startsWith(`${each.preview} `)) ?? like[0])?.label;
  rate.disabled = !rate.preview;
  rate.value = source.preview ? state.get("rate") ?? 50 : 100 * source.rate;
  byId("rate-value").textContent = (rate.value / 100).toFixed(2);
  const key = sorts[choose("sort", Object.keys(sorts).map((name) => [name, name]))], matches = searchFor("search");
  const rows = source.rows.map((row) => ({ ...row, id: row.trace + 1, trace: traces[row.trace] }));
  const shown = rows.filter((row) => matches(null, () => [row.trace.question, textOf(row.trace), row.response]))
    .map((row) => [key(row.trace), row]).sort(([a], [b]) => b - a).map(([, row]) => row);
  // One trace may be the original of several rows, and another method's row for a question may have another trace.
  const seen = {};
  for (const row of rows) row.id += (seen[row.id] = (seen[row.id] ?? 0) + 1) > 1 ? `.${seen[row.id]}` : "";
  const asked = traces[parseInt(state.get("trace")) - 1];
  const alike = shown.find((row) => row.trace.question === asked?.question) ?? shown[0];
  const id = chooseItem("trace", shown.map((row) => [row.id, row.trace.question.slice(0, 60)]), asked, alike?.id);
  const row = shown.find((each) => each.id === id);
  byId("count").textContent = `${shown.length} of ${rows.length < source.total ? `the first ${rows.length} of ${source.total}` : rows.length} ` +
    (source.preview ? "traces" : "rows") + (source.dropped ? `; ${source.dropped} more were dropped` : "");
  byId("question").textContent = row?.trace.question ??
    (shown.length ? `This report has no trace ${state.get("trace")}.` : "No trace matches.");
  byId("saved").textContent = "";
  byId("after").parentElement.hidden = Boolean(source.preview);
  byId("before").closest(".pair").hidden = byId("details").hidden = !row;
  if (row && asked && textOf(asked) !== textOf(row.trace)) state.delete("step");
  if (row) showRow(source, source.preview ? previewed(row.trace, source.preview, arms, traces) : row);
}

function previewed(trace, method, arms, traces) {
  const rate = Number(byId("rate").value), count = trace.steps.length;
  const asked = Math.floor((rate * count) / 100);  // whole numbers, so that it floors as Python does
  const kept = (step) => method === "tts" ? step.rank >= asked : !rate || step.chain?.budget <= count - asked;
  const marks = [true, ...trace.steps.map(kept), true];
  // Tokens merge where steps are joined, so only a stored row with the same text has the exact count.
  const same = (row) => traces[row.trace] === trace && !row.added && row.marks.join() === marks.join();
  return { trace, head: "", marks, asked, stored: arms.flatMap((arm) => arm.rows).find(same) };
}

function savings(source, { trace, marks, original_tokens, tokens, note, asked, stored }) {
  const counts = (before, after) => `From ${before} to ${after} tokens, ${percent(1 - after / before)} removed.`;
  if (!source.preview) {
    const beyond = source.rate && source.removed > source.rate + 0.05 ? `, which is more than its rate of ${source.rate}` : "";
    const all = source.removed === null ? "" : ` All rows of this arm: ${percent(source.removed)} removed${beyond}.`;
    return counts(original_tokens, tokens) + all + (note ? ` Note: ${note}.` : "");
  }
  const removed = trace.steps.filter((_, i) => !marks[i + 1]);
  const beyond = removed.length > asked ? `, more than the ${asked} that the rate asks for: a step stays only if it matters or is needed` : "";
  const whole = trace.tokens ? `the response's ${trace.tokens} tokens` : `their ${sum(trace.steps, "tokens")} tokens; the final part stays, and is not counted`;
  const saved = stored ? counts(stored.original_tokens, stored.tokens) : `That is about ${sum(removed, "tokens")} of ${whole}.`;
  return `Removes ${removed.length} of ${trace.steps.length} steps${beyond}. ${saved}`;
}

function pin(index) {
  const focused = index ?? state.get("step") - 1;
  update({ step: index === null ? "" : index + 1 });
  byId("before").querySelectorAll(".step")[focused]?.focus({ preventScroll: true });
}

function showRow(source, row) {
  const { trace, marks } = row, pinned = trace.steps[state.get("step") - 1] ? state.get("step") - 1 : null;
  const runs = (text, mark) => (Array.isArray(mark) ? mark : [[text, mark]]).map(([run, kept]) => kept ? run : element("del", run));
  const explain = (index) => {
    byId("details").textContent = index === null ? "Point at a step for its score. Click it, or press Enter on it, to pin it." :
      describeStep(source, row, index) + (index === pinned ? "\nPinned: click it again, or press Escape, to let go." : "");
  };
  const spans = trace.steps.map((step, index) => {
    const span = Object.assign(element("span", ...runs(step.text, marks[index + 1])), { className: "step", tabIndex: 0 });
    span.setAttribute("role", "button");
    span.setAttribute("aria-pressed", index === pinned);
    span.style.setProperty("--tts", step.decorative ? 0 : Math.sqrt(step.tts ?? 0));
    span.onmouseenter = span.onfocus = () => explain(pinned ?? index);
    span.onclick = () => pin(index === pinned ? null : index);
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
    const idle = `whatever its score, ${step.idle ?? "it is a bare heading, or repeats an earlier step or the answer"}`;
    const unwanted = `${step.decorative ? "it is decorative" : idle}, and no kept step needs it`;
    fate += `: ${mark ? why : why ? "this rate leaves no room for it" : unwanted}`;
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
