const AXIS = { gridcolor: "#e9edf1", linecolor: "#c5ccd5", zerolinecolor: "#c5ccd5", automargin: true };
const TEMPLATE = {
  layout: {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#1c2530" },
    colorway: COLOURS,
    margin: { l: 56, r: 16, t: 48, b: 44 },
    title: { x: 0, xref: "paper", font: { size: 14 } },
    hoverlabel: { namelength: -1 },
    xaxis: AXIS,
    yaxis: AXIS,
  },
};
const CONFIG = {
  responsive: true,
  displaylogo: false,
  showSendToCloud: false,
  showTips: false,
  modeBarButtonsToRemove: ["select2d", "lasso2d", "autoScale2d"],
};

function showChart(plot, { data, layout }) {
  plot.style.height = `${layout.height ?? 400}px`;
  return Plotly.newPlot(plot, data, { ...layout, template: TEMPLATE }, CONFIG);
}

// One at a time, so that the text shows at once and the page answers while the rest are drawn.
async function showFigures() {
  for (const figure of document.querySelectorAll("figure")) {
    await new Promise((resume) => setTimeout(resume));
    const show = figure.classList.contains("history") ? showHistory : showChart;
    const described = JSON.parse(figure.querySelector("script").textContent);
    await show(figure.querySelector(".plot"), described).catch(reportError);
  }
  document.body.dataset.ready = "true";
}

for (const folded of document.querySelectorAll("details")) {
  folded.addEventListener("toggle", () => {
    if (folded.open) folded.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.Plots.resize(plot));
  });
  addEventListener("beforeprint", () => (folded.open = true));
}
showFigures();
