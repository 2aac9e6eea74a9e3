// A click on a heading sorts by the first number in each cell, or else by its text. Empty cells go last.
for (const button of document.querySelectorAll("th button")) {
  button.onclick = () => {
    const heading = button.parentElement, body = heading.closest("table").tBodies[0];
    const direction = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = direction > 0 ? "ascending" : "descending";
    const text = (row) => row.cells[heading.cellIndex].innerText, number = (row) => parseFloat(text(row).replace(/^[≥≤≈]/, ""));
    const order = (a, b) => number(a) - number(b) || text(a).localeCompare(text(b), "en", { numeric: true });
    body.append(...[...body.rows].sort((a, b) => (text(a) === "-") - (text(b) === "-") || direction * order(a, b)));
  };
}
