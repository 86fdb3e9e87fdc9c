"""Label each row of a CSV file. A name per row means that a new or edited row pays only for itself."""

import csv
from pathlib import Path
from typing import Literal

from chatscript import Conversation, output, parallel


def label(row):
    reader = Conversation(f"label/{row['id']}")
    reader.user(f"Is this review of a kettle positive or negative?\n\n{row['text']}")
    return reader.extract(Literal["positive", "negative"])


# utf-8-sig also reads the byte order mark that spreadsheets write.
with Path(__file__).with_name("reviews.csv").open(encoding="utf-8-sig", newline="") as file:
    rows = [row for row in csv.DictReader(file) if any(row.values())]
if not rows or not {"id", "text"} <= rows[0].keys():
    raise SystemExit("reviews.csv needs rows under a header with commas: id,text")

labels = parallel(label, rows, workers=4)

with output("labels.csv").open("w", encoding="utf-8", newline="") as file:
    writer = csv.DictWriter(file, [*rows[0], "label"], lineterminator="\n")
    writer.writeheader()
    writer.writerows(row | {"label": found} for row, found in zip(rows, labels, strict=True))
