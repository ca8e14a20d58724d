// Sorts the trial table. Numbers come before text, and empty or NaN cells stay last either way.
const table = document.querySelector("table.sortable");
for (const heading of table.tHead.rows[0].cells) {
  heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const keyed = [...table.tBodies[0].rows].map((row) => {
      const cell = row.cells[heading.cellIndex];
      const text = cell.textContent.trim();
      const kind = cell.dataset.n ? 0 : text === "" || text === "nan" ? 2 : 1;
      return { row, kind, text, number: Number(cell.dataset.n) };
    });
    keyed.sort((a, b) => a.kind - b.kind || sign * (a.kind ? a.text.localeCompare(b.text) : a.number - b.number));
    table.tBodies[0].append(...keyed.map(({ row }) => row));
  });
}
