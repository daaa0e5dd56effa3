"""Write the table and the plot in docs/accuracy.md."""

from pathlib import Path

import matplotlib.pyplot as plt

from tilepad.validation import validate

DOCS = Path(__file__).parent.parent / "docs"
STYLES = {
    "hardware": ("hardware", "o", "#0072B2", 0.13),
    "ipumodel": ("vendor's model", "s", "#D55E00", -0.13),
}
ORIGINS = {
    "hardware": "hardware",
    "indexing": "hardware",
    "ipumodel": "ipumodel",
    "layers": "ipumodel",
}

accuracy = validate()
prose = (DOCS / "accuracy.md").read_text("utf-8").split("```text\n")[0]
(DOCS / "accuracy.md").write_text(f"{prose}```text\n{accuracy}\n```\n", "utf-8")

rows = [row for row in accuracy.rows if row.error is not None and row.origin in ORIGINS]
kinds = sorted({row.kind for row in rows}, reverse=True)
figure, ax = plt.subplots(figsize=(7, 6.5), layout="constrained")
ax.axvspan(-30, 30, color="0.93")
ax.axvline(0, color="0.4", linewidth=0.8)
for origin, (label, marker, colour, shift) in STYLES.items():
    for role, face in {"fit": "none", "held out": colour}.items():
        chosen = [row for row in rows if (ORIGINS[row.origin], row.role) == (origin, role)]
        x, y = (
            [100 * row.error for row in chosen],
            [kinds.index(row.kind) + shift for row in chosen],
        )
        ax.scatter(
            x, y, 28, marker=marker, edgecolors=colour, facecolors=face, label=f"{label}, {role}"
        )
ax.set_yticks(range(len(kinds)), [kind.replace("_", " ") for kind in kinds])
ax.set_xlabel("error of the simulated figure (%); the band is 30% either way")
ax.legend(loc="upper left")
figure.savefig(DOCS / "accuracy.png", dpi=100)
