function compareCells(first, second, direction) {
  const [one, other] = [first.dataset.value, second.dataset.value];
  // Empty cells go last, whichever way the rest run.
  if (!one || !other) return !one - !other;
  const order = first.matches(".text") ? one.localeCompare(other) : one - other;
  return direction === "ascending" ? order : -order;
}

for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.rows[0].cells];
  const body = table.tBodies[0];
  headings.forEach((heading, column) => {
    heading.addEventListener("click", () => {
      const direction = { ascending: "descending", descending: "ascending" }[heading.ariaSort] ?? heading.dataset.first;
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = direction;
      body.append(...[...body.rows].sort((a, b) => compareCells(a.cells[column], b.cells[column], direction)));
    });
  });
}
