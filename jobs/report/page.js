const charts = JSON.parse(document.getElementById("charts").textContent);

function draw(parent, specs) {
  parent.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.purge(plot));
  // All the figures first, so that the grid has settled before any is measured.
  const plots = specs.map(() => document.createElement("div"));
  parent.replaceChildren(...specs.map((spec, place) => {
    const figure = document.createElement("figure"), caption = document.createElement("figcaption");
    caption.textContent = spec.title;
    figure.append(caption, plots[place]);
    return figure;
  }));
  specs.forEach((spec, place) => {
    const layout = {
      height: 230,
      margin: { l: 55, r: 15, t: 10, b: 40 },
      font: { family: "system-ui, sans-serif", size: 12 },
      legend: { orientation: "h", y: 1, yanchor: "bottom" },
      ...spec.layout,
      xaxis: { automargin: true, ...spec.layout.xaxis },
      yaxis: { automargin: true, ...spec.layout.yaxis },
    };
    Plotly.newPlot(plots[place], spec.data, layout, { displayModeBar: false, responsive: true });
  });
}

document.querySelectorAll("[data-charts]").forEach((parent) => draw(parent, charts[parent.dataset.charts]));

// A field's charts are drawn only when it is chosen, which keeps hundreds of fields quick.
const rows = [...document.querySelectorAll("#fields tbody tr")];

function choose(row) {
  rows.forEach((other) => other.classList.toggle("chosen", other === row));
  document.getElementById("field-name").textContent = row.cells[0].textContent;
  draw(document.getElementById("field-charts"), charts.fields[rows.indexOf(row)]);
}

function search(text) {
  const wanted = text.trim().toLowerCase();
  for (const row of rows) {
    row.hidden = ![...row.querySelectorAll("th, .text")].some((cell) => cell.textContent.toLowerCase().includes(wanted));
  }
  const shown = rows.filter((row) => !row.hidden);
  document.getElementById("shown").textContent = `${shown.length} of ${rows.length} fields`;
  if (shown.length && !shown.some((row) => row.classList.contains("chosen"))) choose(shown[0]);
}

if (rows.length) {
  for (const row of rows) row.addEventListener("focus", () => choose(row));
  document.getElementById("search").addEventListener("input", (event) => search(event.target.value));
  choose(document.querySelector("#fields [data-first]"));
  search("");
}
