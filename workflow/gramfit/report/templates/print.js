addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details:not([open])")) {
    details.open = true;
    addEventListener("afterprint", () => (details.open = false), { once: true });
  }
  // The minimum width of each table, in em.
  const tables = [...document.querySelectorAll(".scroll > table")];
  for (const table of tables) table.style.cssText = "width: min-content; min-width: 0";
  const ems = tables.map((table) => table.offsetWidth / parseFloat(getComputedStyle(table).fontSize));
  tables.forEach((table, index) => (table.style.cssText = `--ems: ${ems[index]}`));
});
