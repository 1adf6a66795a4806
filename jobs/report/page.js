// Draws the charts that the page holds as JSON, and makes the table of fields searchable.
const charts = JSON.parse(document.getElementById("charts").textContent);

function withDefaults(layout) {
  return {
    height: 230,
    margin: { l: 55, r: 15, t: 10, b: 40 },
    font: { family: "system-ui, sans-serif", size: 12 },
    legend: { orientation: "h", y: 1, yanchor: "bottom" },
    ...layout,
    xaxis: { automargin: true, ...layout.xaxis },
    yaxis: { automargin: true, ...layout.yaxis },
  };
}

function figureWith(title, plot) {
  const caption = document.createElement("figcaption");
  caption.textContent = title;
  const figure = document.createElement("figure");
  figure.append(caption, plot);
  return figure;
}

function draw(parent, specs) {
  parent.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.purge(plot));
  // All figures are added before any is drawn, because plotly measures them, and each one changes the grid.
  const plots = specs.map(() => document.createElement("div"));
  parent.replaceChildren(...specs.map((spec, index) => figureWith(spec.title, plots[index])));
  specs.forEach((spec, index) => {
    Plotly.newPlot(plots[index], spec.data, withDefaults(spec.layout), { displayModeBar: false, responsive: true });
  });
}

document.querySelectorAll("[data-charts]").forEach((parent) => draw(parent, charts[parent.dataset.charts]));

// A field's charts are drawn only when it is chosen, so that a page with hundreds of fields opens quickly.
const fieldRows = [...document.querySelectorAll("#fields tbody tr")];

function choose(row) {
  fieldRows.forEach((other) => other.classList.toggle("chosen", other === row));
  document.getElementById("field-name").textContent = row.cells[0].textContent;
  draw(document.getElementById("field-charts"), charts.fields[fieldRows.indexOf(row)]);
}

function search(text) {
  const wanted = text.trim().toLowerCase();
  for (const row of fieldRows) {
    const nameAndNote = [...row.querySelectorAll("th, .text")];
    row.hidden = !nameAndNote.some((cell) => cell.textContent.toLowerCase().includes(wanted));
  }
  const shown = fieldRows.filter((row) => !row.hidden);
  document.getElementById("shown").textContent = `${shown.length} of ${fieldRows.length} fields`;
  const chosenIsShown = shown.some((row) => row.classList.contains("chosen"));
  if (shown.length && !chosenIsShown) {
    choose(shown[0]);
  }
}

if (fieldRows.length) {
  for (const row of fieldRows) {
    row.addEventListener("focus", () => choose(row));
  }
  document.getElementById("search").addEventListener("input", (event) => search(event.target.value));
  choose(document.querySelector("#fields [data-first]"));
  search("");
}
