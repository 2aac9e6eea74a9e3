const shareRight = (samples) => samples.filter((sample) => sample.verdict === "correct").length / samples.length;
const shareAtBest = (samples) => samples.filter((each) => each.verdict === "correct" || !each.finished).length / samples.length;

function showProblems({ sets }) {
  const set = chooseByLabel("set", sets);
  const arm = chooseByLabel("arm", set.arms, set.arms.find((each) => each.label !== each.base)?.label);
  const beside = chooseByLabel("beside", set.arms, arm.base);
  const change = (i) => {
    const ours = shareRight(arm.samples[i]), sign = Math.sign(ours - shareRight(beside.samples[i]));  // NaN if one lacks it
    return sign > 0 && ours <= shareAtBest(beside.samples[i]) ? 0 : sign;  // beating a capped response is no gain
  };
  const filters = {
    all: () => true,
    regressions: (i) => change(i) < 0,
    gains: (i) => change(i) > 0,
    capped: (i) => [...arm.samples[i], ...beside.samples[i]].some((sample) => !sample.finished),
  };
  const answered = [...set.problems.keys()].filter((i) => arm.samples[i].length);
  const counted = Object.entries(filters).map(([name, test]) => [name, `${name} (${answered.filter(test).length})`]);
  const filter = filters[choose("show", counted)], matches = searchFor("find");
  const texts = (i) => [set.problems[i].question, ...[...arm.samples[i], ...beside.samples[i]].map((s) => s.response)];
  const shown = answered.filter((i) => filter(i) && matches(i + 1, () => texts(i)))
    .sort((a, b) => (b + 1 === typedNumber("find")) - (a + 1 === typedNumber("find")));
  const title = (i) => `${["▼ ", "", "▲ "][change(i) + 1] ?? ""}${i + 1}. ${set.problems[i].question.slice(0, 60)}`;
  const exists = set.problems[state.get("problem") - 1];
  const index = chooseItem("problem", shown.map((i) => [i + 1, title(i)]), exists) - 1, problem = set.problems[index];
  const bare = shown.filter((i) => arm.samples[i][0].response === undefined).length;
  byId("problem-count").textContent = `${shown.length} of ${answered.length} problems` + (bare ? `, ${bare} without their text` : "");
  byId("problem-question").textContent = problem?.question ??
    (shown.length ? `This test set has no problem ${state.get("problem")}.` : "No problem matches.");
  byId("gold").textContent = problem ? `Gold answer: ${problem.gold}` : "";
  const samples = arm.samples[index] ?? [];
  const sample = choose("sample", samples.map((each, i) => [i + 1, `${i + 1}: ${verdictOf(each)}`])) - 1;
  byId("sample").parentElement.hidden = samples.length < 2;
  showResponse(byId("left"), beside, index, sample);
  showResponse(byId("right"), arm, index, sample);
}

function verdictOf(sample) {
  const words = { no_answer: "no answer", timeout: "too slow to grade" }[sample.verdict] ?? sample.verdict;
  return sample.finished ? words : `${words}, hit the token cap`;
}

function showResponse(pane, arm, problem, index) {
  const [title, verdict, text] = pane.children, samples = arm.samples[problem] ?? [], sample = samples[index];
  pane.hidden = problem < 0;
  title.textContent = arm.label;
  verdict.classList.toggle("correct", sample?.verdict === "correct");
  verdict.textContent = !sample ? "It was not asked this problem." : [
    verdictOf(sample),
    sample.answer === undefined ? "answer not stored" : `answer: ${sample.answer ?? "none"}`,
    `${sample.tokens} tokens`,
    ...(samples.length > 1 ? [`${percent(shareRight(samples))} of ${samples.length} samples right`] : []),
  ].join(" · ");
  text.textContent = !sample ? "" : sample.response ?? `The page has no room for this response. It is in ${arm.file}.`;
}
