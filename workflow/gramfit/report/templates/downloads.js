for (const link of document.querySelectorAll("a[data-content]")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    const downloadLink = document.createElement("a");
    downloadLink.href = `data:application/octet-stream;base64,${link.dataset.content}`;
    downloadLink.download = decodeURIComponent(link.pathname.split("/").pop());
    downloadLink.click();
  });
}
