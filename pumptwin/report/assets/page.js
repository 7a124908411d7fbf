const PAPER = { width: 680, height: 800 };
const NARROW = innerWidth <= 600;
const TOUCH = NARROW || matchMedia("(pointer: coarse)").matches;
const AXIS = { gridcolor: "#e9edf1", linecolor: "#c5ccd5", zerolinecolor: "#c5ccd5", automargin: true };
const TEMPLATE = {
  layout: {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#1c2530" },
    colorway: COLOURS,
    dragmode: TOUCH ? false : "zoom", // so that a swipe scrolls the page
    legend: NARROW ? { orientation: "h", x: 0, y: 0, yref: "container", yanchor: "bottom" } : {},
    margin: { l: NARROW ? 40 : 56, r: 16, t: 48, b: 44 },
    title: { x: 0, xref: "paper", font: { size: 14 } },
    hoverlabel: { namelength: -1 },
    xaxis: AXIS,
    yaxis: AXIS,
  },
};
const CONFIG = {
  responsive: true,
  displaylogo: false,
  displayModeBar: TOUCH ? false : "hover",
  showSendToCloud: false,
  showTips: false,
  modeBarButtonsToRemove: ["select2d", "lasso2d", "autoScale2d"],
};

// Plotly cuts off a title that is wider than its chart.
const wrapped = (text) => (NARROW ? text.replace(/(.{20,40})\s+(?=\S)(?=.{8})/g, (line, head) => (text.length > 42 ? `${head}<br>` : line)) : text);

function showChart(plot, { data, layout }) {
  plot.style.height = `${layout.height ?? 400}px`;
  for (const titled of [layout, layout.xaxis]) if (titled?.title?.text) titled.title.text = wrapped(titled.title.text);
  return Plotly.newPlot(plot, data, { ...layout, template: TEMPLATE }, CONFIG);
}

// A cell without an order of its own sorts by the figure that it shows, and an empty one comes lowest.
function orderOf({ dataset, textContent }) {
  const unit = { min: 60, h: 3600, d: 86400, y: 365 * 86400 }[textContent.split(" ")[1]] ?? 1;
  const value = +(dataset.order ?? parseFloat(textContent.replaceAll(",", "")) * unit);
  return Number.isNaN(value) ? -Number.MAX_VALUE : value;
}

function sortBy(header) {
  const body = header.closest("table").tBodies[0];
  const rising = header.ariaSort ? header.ariaSort === "descending" : !header.classList.contains("number");
  const compare = ({ cells: a }, { cells: b }) => {
    const [one, other] = [a[header.cellIndex], b[header.cellIndex]];
    if (!one.dataset.order && !header.classList.contains("number")) return one.textContent.localeCompare(other.textContent, "en", { numeric: true });
    return orderOf(one) - orderOf(other);
  };
  body.append(...[...body.rows].sort((a, b) => (rising ? compare(a, b) : compare(b, a))));
  for (const each of header.parentNode.cells) each.ariaSort = null;
  header.ariaSort = rising ? "ascending" : "descending";
}

// One at a time, so that the text shows at once and the page answers while the rest are drawn.
async function showFigures() {
  for (const figure of document.querySelectorAll("figure")) {
    await new Promise((resume) => setTimeout(resume));
    const show = { history: showHistory, chart: showChart, schematic: showState }[figure.className];
    const described = JSON.parse(figure.querySelector("script").textContent);
    await Promise.resolve(show(figure.querySelector(".plot"), described)).catch(reportError);
  }
  document.body.dataset.ready = "true";
}

for (const folded of document.querySelectorAll("details")) {
  folded.addEventListener("toggle", () => {
    if (folded.open) folded.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.Plots.resize(plot));
  });
}
addEventListener("beforeprint", () => {
  for (const folded of document.querySelectorAll("details")) folded.open = true;
  for (const plot of document.querySelectorAll(".js-plotly-plot")) Plotly.relayout(plot, { width: PAPER.width, height: Math.min(parseFloat(plot.style.height), PAPER.height) });
});
addEventListener("afterprint", () => {
  for (const plot of document.querySelectorAll(".js-plotly-plot")) Plotly.relayout(plot, { width: null, height: null, autosize: true });
});
addEventListener("click", (click) => {
  const { target } = click;
  if (target.matches("th button")) sortBy(target.parentNode);
  if (target.matches("[data-opens]")) {
    for (let folded = document.querySelector(target.hash); folded; folded = folded.parentNode.closest("details")) folded.open = true;
  }
  if (target.matches("[data-on-chart]")) {
    click.preventDefault();
    const figure = target.closest("section").querySelector(".history") ?? document.querySelector(".history");
    figure?.dispatchEvent(new CustomEvent("look", { detail: JSON.parse(target.dataset.onChart) }));
    figure?.scrollIntoView();
  }
});
showFigures();
