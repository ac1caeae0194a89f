for (const table of document.querySelectorAll("table.sortable")) {
  const headers = [...table.tHead.rows[0].cells];
  headers.forEach((header, column) => {
    header.querySelector("button").addEventListener("click", () => {
      const rows = [...table.tBodies[0].rows];
      const numeric = "value" in rows[0].cells[column].dataset;
      const current = header.getAttribute("aria-sort");
      const descending = current ? current === "ascending" : numeric;
      const sign = descending ? -1 : 1;
      rows.sort((first, second) => {
        const [a, b] = [first.cells[column], second.cells[column]];
        if (!numeric) return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
        const [x, y] = [parseFloat(a.dataset.value), parseFloat(b.dataset.value)];
        // Empty cells go last in either direction.
        return isNaN(x) || isNaN(y) ? isNaN(x) - isNaN(y) : sign * (x - y);
      });
      headers.forEach((other) => other.removeAttribute("aria-sort"));
      header.setAttribute("aria-sort", descending ? "descending" : "ascending");
      table.tBodies[0].append(...rows);
    });
  });
}

// Paper cannot be unfolded.
addEventListener("beforeprint", () => {
  for (const section of document.querySelectorAll(".folded")) section.open = true;
});
