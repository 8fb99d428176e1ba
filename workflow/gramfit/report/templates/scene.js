for (const container of document.querySelectorAll(".scene")) {
  const { names, points, grid } = JSON.parse(container.firstElementChild.textContent);
  const axis = (index) => ({ title: { text: names[index], font: { size: 12 } }, nticks: 5 });
  const data = {
    type: "scatter3d", mode: "markers", x: points[0], y: points[1], z: points[2], name: "",
    marker: { size: points[0].length > 30 ? 2.5 : 5, color: "#0072B2" },
  };
  const surface = {
    type: "surface", x: grid[0], y: grid[1], z: grid[2], opacity: 0.45, showscale: false,
    colorscale: [[0, "#D55E00"], [1, "#D55E00"]], hoverinfo: "skip",
  };
  const zoom = container.clientWidth < 500 ? 1.35 : 1; // a narrow container would cut off the labels
  const scene = {
    xaxis: axis(0), yaxis: axis(1), zaxis: axis(2), aspectmode: "cube",
    camera: { eye: { x: 1.4 * zoom, y: -1.8 * zoom, z: 0.6 * zoom }, center: { x: 0, y: 0, z: -0.2 } },
  };
  const layout = { scene, margin: { l: 0, r: 0, t: 0, b: 0 }, showlegend: false };
  // Plotly cancels the wheel's scrolling even when it does not zoom, so it must not see the event.
  container.addEventListener("wheel", (event) => event.stopPropagation(), { capture: true, passive: true });
  Plotly.newPlot(container, [data, surface], layout, { responsive: true, displayModeBar: false, scrollZoom: false });
}
