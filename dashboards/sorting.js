function compareCells(first, second, direction) {
  // Empty cells go last, whichever way the rest run.
  if (!first.textContent) return second.textContent ? 1 : 0;
  if (!second.textContent) return -1;
  const order = first.dataset.value
    ? Number(first.dataset.value) - Number(second.dataset.value)
    : first.textContent.localeCompare(second.textContent);
  return direction === "ascending" ? order : -order;
}

for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.rows[0].cells];
  const body = table.tBodies[0];
  headings.forEach((heading, column) => {
    heading.addEventListener("click", () => {
      const direction = heading.ariaSort === "ascending" ? "descending" : "ascending";
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = direction;
      body.append(...[...body.rows].sort((a, b) => compareCells(a.cells[column], b.cells[column], direction)));
    });
  });
}
