// Marks each box that has more to its right, since a phone shows no scroll bar.

function markBoxes() {
  for (const box of document.querySelectorAll(".sideways, .table-box")) {
    box.classList.toggle("overflows", box.scrollWidth > box.clientWidth + 1);
  }
}

export function showScrollHints() {
  markBoxes();
  addEventListener("resize", markBoxes);
}
