// Finds what a reader would see as broken in each framed report. browser.py reads the output.

const SLACK = 1.5; // pixels

const collide = (a, b) =>
  Math.min(a.right, b.right) - Math.max(a.left, b.left) > SLACK &&
  Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > SLACK;

function faultsAmong(boxes, frame) {
  const faults = [];
  boxes.forEach(({ name, box }, i) => {
    if (box.left < frame.left - 0.5 || box.right > frame.right + 0.5 ||
        box.top < frame.top - 0.5 || box.bottom > frame.bottom + 0.5)
      faults.push(`cut off: ${name}`);
    for (const other of boxes.slice(0, i))
      if (collide(box, other.box)) faults.push(`overlap: ${name} and ${other.name}`);
  });
  return faults;
}

const shownImages = (page) => [...page.images].filter((image) => image.offsetParent);

function boxesOfPage(page) {
  const boxes = shownImages(page).map((image) => ({
    name: image.alt,
    box: image.getBoundingClientRect(),
  }));
  const walker = page.createTreeWalker(page.body, NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode()); ) {
    const range = page.createRange();
    range.selectNodeContents(node);
    if (node.data.trim())
      for (const box of range.getClientRects()) boxes.push({ name: node.data.slice(0, 40), box });
  }
  return boxes;
}

// In cairo's SVG, each label is a group of glyphs.
function faultsOfFigure(image) {
  const holder = document.getElementById("figure");
  holder.innerHTML = atob(image.currentSrc.split(",")[1]);
  const svg = holder.querySelector("svg");
  const frame = svg.getBoundingClientRect();
  const labels = [...svg.querySelectorAll("g")]
    .filter((group) => group.firstElementChild?.href?.baseVal.startsWith("#glyph"))
    .map((group) => group.getBoundingClientRect())
    .map((box) => ({ name: `label at ${Math.round(box.x)}, ${Math.round(box.y)}`, box }));
  const faults = faultsAmong(labels, frame);
  if (labels.length < 5) faults.push("too few labels");
  if (image.width / svg.viewBox.baseVal.width < 0.85) faults.push("too small to read");
  return faults.map((fault) => `${image.alt}: ${fault}`);
}

function inspect(frame) {
  const page = frame.contentDocument;
  const width = page.documentElement.clientWidth;
  const faults = faultsAmong(boxesOfPage(page), { left: 0, top: 0, right: width, bottom: 1e9 });
  if (page.documentElement.scrollWidth > width) faults.push("scrolls sideways");
  for (const image of shownImages(page))
    faults.push(...(image.naturalWidth ? faultsOfFigure(image) : [`broken: ${image.alt}`]));
  const onFirstScreen = (element) => element.getBoundingClientRect().bottom <= frame.height;
  return {
    faults,
    figures: shownImages(page).length,
    first_screen: [...page.querySelectorAll("h1, .headline")]
      .filter(onFirstScreen)
      .map((element) => element.textContent),
  };
}

addEventListener("load", () => {
  const frames = [...document.querySelectorAll("iframe")];
  const found = JSON.stringify(frames.map(inspect));
  document.documentElement.textContent = encodeURIComponent(found);
});
